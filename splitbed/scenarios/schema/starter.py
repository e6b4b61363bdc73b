"""The commented scenario that `splitbed init` writes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from splitbed.scenarios.schema.json_schema import schema_text
from splitbed.scenarios.schema.keys import ScenarioKey, keys_of
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError

SCHEMA_FILE = "splitbed.schema.json"

_HEADER = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
# A splitbed scenario, with every key at its default. To change one, take away the # before it.
# Rates, speeds and times need units. [low, high] is a range that each node draws its own from.

"""
_STATED = "rounds", "clock", "scheme", "model", "data.name", "devices.count", "edges.count"
"""The uncommented keys. Few, since defaults such as `lr` and `uplink` depend on other keys."""
_COMMENT_COLUMN = 36


def write_starter(path: Path) -> None:
    """Write the scenario, and the JSON Schema beside it unless that file exists."""
    text, schema = _HEADER + "\n".join(_lines()) + "\n", schema_text()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise SplitbedError(f"{path} already exists; name another file") from None
    with suppress(FileExistsError), path.with_name(SCHEMA_FILE).open("x") as file:
        file.write(schema)


def _lines() -> Iterator[str]:
    keys = keys_of(Scenario)
    yield from (_line("", key) for key in keys if not key.is_section)
    for section in (key for key in keys if key.is_section):
        yield f"\n{section.name}:"
        yield from (_line(section.name, key) for key in keys_of(section.sections[0]))


def _line(section: str, key: ScenarioKey) -> str:
    stated = f"{section}.{key.name}".lstrip(".") in _STATED
    text = f"{'  ' if section else ''}{'' if stated else '# '}{key.name}: {key.written or '{}'}"
    comment = re.split(r"(?<=[^.]\.) ", key.text_description)[0]
    if key.built_ins:
        comment = comment.replace("A built-in", ", ".join(key.built_ins))
    return f"{text:<{_COMMENT_COLUMN - 1}} # {comment}"
