"""Generates the tables of docs/scenarios.md, and leaves the text above the mark as it is.

Run it as `python -m splitbed.scenarios.schema.docs_page docs/scenarios.md`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from splitbed.scenarios.schema.keys import ScenarioKey, keys_of
from splitcore.config.scenario import Scenario

COMMAND = "python -m splitbed.scenarios.schema.docs_page docs/scenarios.md"
_MARK = f"<!-- The rest is generated from the scenario's fields by: {COMMAND} -->\n"


def renewed(page: str) -> str:
    """Return the page with everything after the mark regenerated."""
    return page.partition(_MARK)[0] + _MARK + "\n## Keys\n" + "".join(_tables(Scenario, "", set()))


def _tables(section: type[BaseModel], path: str, documented: set[type]) -> Iterator[str]:
    keys = keys_of(section)
    yield "\n| Key | Default | Meaning |\n| --- | --- | --- |\n"
    yield from (_row(key, path) for key in keys)
    for key in keys:
        for index, inner in enumerate(
            config for config in key.sections if config not in documented
        ):
            documented.add(inner)
            yield "" if index else f"\n### `{path}{key.name}`\n"
            yield f"\n{' '.join(inner.__doc__.split())}\n" if inner.__doc__ else ""
            yield from _tables(inner, f"{path}{key.name}.", documented)


def _row(key: ScenarioKey, path: str) -> str:
    default = "required" if key.required else f"`{key.written}`"
    if key.default is None and not key.required:
        default = "not set"
    if key.written is None:
        default = f"[see below](#{path.replace('.', '')}{key.name})"
    names = ", ".join(f"`{name}`" for name in key.built_ins)
    meaning = key.description.replace("A built-in", names) if names else key.description
    return f"| `{key.name}` | {default} | {meaning} |\n"


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(renewed(file.read_text(encoding="utf-8")), encoding="utf-8")
