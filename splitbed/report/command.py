"""`splitbed report`: which files are written, and where."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from splitbed.report import REPORT, TRACE, charts, comparison, write_history
from splitbed.report.drawing import Figures
from splitbed.report.reading import read_history
from splitcore.errors import SplitbedError
from splitcore.runtime.atomic_write import replace


def report_on(folders: Sequence[Path], out: Path | None, rounds: str | None) -> Iterator[str]:
    """Write one run's report or a comparison of several, and yield a line about each output."""
    only = None if rounds is None else _parse_rounds(rounds)
    if out is None and len(folders) > 1:
        out = Path("comparison")
    elif out is None and only:
        out = folders[0] / f"rounds-{only[0]}-{only[-1]}"
    if (
        out
        and (out / "rounds.jsonl").exists()
        and (only or not out.samefile(folders[0]) or folders[1:])
    ):
        raise SplitbedError(
            f"{out} is a run's folder, with a report of its own; choose another --out"
        )
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise SplitbedError("a run is named twice; name each once")
    histories = {folder: read_history(folder, only) for folder in folders}
    if only and (empty := [folder for folder in folders if not histories[folder].rounds]):
        raise SplitbedError(f"--rounds {rounds}: {empty[0]} has no such round")

    location = out or folders[0]
    location.mkdir(parents=True, exist_ok=True)
    if len(folders) == 1:
        write_history(history := histories[folders[0]], location)
        found = charts.charts_of(history)
        yield f"trace    {location / TRACE}"
    else:
        runs = comparison.labelled(histories)
        replace(location / REPORT, comparison.comparison(runs).encode())
        found = comparison.charts_of(runs)
    yield f"report   {location / REPORT}"
    if out and found:
        Figures(found).export(out)
        yield f"figures  {', '.join(found)}, as PDF and SVG in {out}"


def _parse_rounds(text: str) -> range:
    if match := re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", text.strip()):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last:
            return range(first, last + 1)
    raise SplitbedError(f"--rounds {text}: write a round or a range, as in 40 or 40-60")
