"""A run's console output: a line for each round, a progress bar, and a final summary."""

import shlex
import time
from collections import Counter
from typing import Self

from rich import progress
from rich.console import Console

from splitbed.display import formatting
from splitbed.display.formatting import SPENT, counted
from splitbed.launch.callbacks import Callback
from splitbed.results.fidelity import describe_fidelity, describe_hardware
from splitbed.results.reader import Record
from splitbed.results.writer import RunFolder
from splitcore.runtime.output import discard_stdout


class _Bar:
    """A progress bar that is erased when done. Without a terminal, only lines are printed."""

    def __init__(self, description: str = "", total: int | None = None, done: int = 0) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            refresh_per_second=4,
            transient=True,
        )
        self._task = self._bar.add_task(description, total=total, completed=done)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            try:
                self._bar.stop()
            except OSError:
                discard_stdout()

    def _print(self, line: str) -> None:
        """Print a line. After a failure, discard output. A broken pipe also raises, once."""
        try:
            if self._console.is_terminal:
                self._console.print(line)
            else:
                print(line, flush=True)
        except OSError as error:
            discard_stdout()
            if isinstance(error, BrokenPipeError):
                raise


class ProgressBar(_Bar):
    """Shows progress through `total` tasks. Without a terminal, prints a line every 5%."""

    def __init__(self, what: str, total: int, done: int) -> None:
        super().__init__(what, total, done)
        self._what, self._total, self._done = what, total, done
        self._print(
            f"{what}: {done:,} of {total:,} are done already" if done else f"{what}: {total:,}"
        )

    def describe(self, text: str) -> None:
        self._bar.update(self._task, description=text)

    def advance(self) -> None:
        self._bar.advance(self._task)
        self._done += 1
        if not self._console.is_terminal and self._done % max(self._total // 20, 1) == 0:
            self._print(f"{self._what}: {self._done:,} of {self._total:,}")


class Progress(_Bar, Callback):
    """The callback that prints a run's progress."""

    _rounds, _every_round, _quiet_until, _resumed_after = 0, True, 0.0, 0

    def notice(self, text: str) -> None:
        self._bar.update(self._task, description=text)
        if not self._console.is_terminal or text.startswith("note: "):
            self._print(text)

    def started(self, folder: RunFolder) -> None:
        scenario, scale = folder.scenario, folder.summary["time_scale"]
        self._rounds, self._every_round = scenario["rounds"], scenario["clock"] != "simulated"
        devices = sum(group["count"] for group in scenario["devices"])
        nodes = f"{counted(devices, 'device')} and {counted(scenario['edges']['count'], 'edge')}"
        slowed = f", {scale:g} wall seconds to an emulated one" if scale not in (None, 1) else ""
        self._print(f"{scenario['scheme']} with {nodes} on the {scenario['clock']} clock{slowed}")
        if folder.resumes:
            self._resumed_after = folder.resumed_after
            self._print(f"resuming after round {folder.resumed_after}")
        for note in (folder.summary["data"] or {}).get("left_out", ()):
            self._print(f"left out: {note}")
        for note in folder.summary.get("notes", ()):
            self._print(f"note: {note}")
        self._bar.reset(self._task, description="training", total=self._rounds)

    def round(self, record: Record) -> None:
        self._bar.update(self._task, completed=record["round"])
        if record["round"] <= self._resumed_after:
            return
        # A simulation runs hundreds of rounds a second, so print at most two lines a second.
        now, last = time.monotonic(), record["round"] == self._rounds
        if self._every_round or last or now >= self._quiet_until:
            self._quiet_until = now + 0.5
            self._print(_round_line(record, self._rounds))

    def conclude(self, folder: RunFolder) -> None:
        summary = folder.summary
        self._print(f"\n{summary['status']} after {counted(summary['rounds'], 'round')}")
        rows = {"accuracy": "not evaluated"}
        if summary["accuracy"] is not None:
            for label, key in ("accuracy", "accuracy"), ("balanced", "balanced_accuracy"):
                baseline = summary[f"majority_{key}"]
                rows[label] = f"{summary[key]:.1%}, against {baseline:.1%} for the majority class"
            if summary["own_classes_accuracy"] is not None:
                rows["own classes"] = f"{summary['own_classes_accuracy']:.1%}"
        rows["emulated time"] = (
            f"{summary['time_s']:.2f} s, in {summary['wall_s']:.1f} s of wall time"
        )
        if total := summary["time_s"]:
            shares = ((label, summary["spent"][key] / total) for key, label in SPENT.items())
            rows["spent on"] = ", ".join(f"{w} {s:.0%}" for w, s in shares if s >= 0.005)
        if summary["energy_j"] is not None:
            rows["energy"] = f"{formatting.energy(summary['energy_j'])}, over all devices"
        if empty := summary["empty_batteries"]:
            rows["batteries"] = f"{len(empty)} ran out, the first in round {min(empty.values())}"
        if summary["memory_bytes"]:
            rows["memory"] = (
                f"{formatting.quantity(summary['memory_bytes'], 'B')} on a device at most"
            )
        rows |= describe_fidelity(summary["fidelity"]) | describe_hardware(summary)
        if missed := {k: n for k, n in summary["device_rounds"].items() if k != "ok"}:
            counts = ", ".join(f"{count} {status}" for status, count in sorted(missed.items()))
            rows["left out"] = (
                f"{counts}, of {sum(summary['device_rounds'].values())} device-rounds"
            )
        if summary["status"] != "finished" and folder.checkpoint.path.exists():
            rows["go on with"] = f"splitbed resume {shlex.quote(str(folder.path))}"
        rows["folder"] = str(folder.path)
        for label, text in rows.items():
            self.state(label, text)

    def state(self, label: str, text: str) -> None:
        self._print(f"  {label:<16}{text}")


def _round_line(record: Record, rounds: int) -> str:
    devices = record["devices"]
    statuses = Counter(device["status"] for device in devices)
    cuts = Counter(tuple(device["cuts"] or ()) for device in devices if device["edge"])
    fields = [
        f"round {record['round']:>{len(str(rounds))}}/{rounds}",
        f"{record['latency_s']:.3f} s",
    ]
    if record["loss"] is not None:
        fields.append(f"loss {record['loss']:.3f}")
    fields.append(f"context {record['context']}")
    fields.append(
        " ".join(f"{statuses[s]} {s}" for s in ("ok", "late", "lost", "idle") if statuses[s])
    )
    if cuts:
        named = (f"{n}x({','.join(map(str, c)) or 'none'})" for c, n in sorted(cuts.items()))
        fields.append(f"cuts {' '.join(named)}")
    if record["accuracy"] is not None:
        fields.append(f"accuracy {record['accuracy']:.1%}")
    fields += (f"[{fault['kind']} {fault['node']}]" for fault in record["faults"][:4])
    return "  ".join(fields)
