"""A run's folder, written as the controller's events arrive. See docs/run-folders.md."""

import fcntl
import itertools
import json
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, Self

from pydantic_core import from_json

from splitbed.results.checkpoint_file import CheckpointFile
from splitbed.results.fidelity import Errors, FidelityMeter, fidelity
from splitbed.results.reader import FORMAT, Record
from splitbed.scenarios.load import change_paths, to_yaml
from splitcore.errors import SplitbedError
from splitcore.runtime.atomic_write import replace
from splitcore.usercode import relative_names
from splitcore.wire.v1.controller_pb2 import Started
from splitcore.wire.v1.worker_pb2 import Job


class RunFolder:
    """Writes a run folder. Nothing is created before `open`, so a refused run leaves no files."""

    def __init__(self, out: Path | None, name: str, job: Job, *, resumes: bool = False) -> None:
        self.path = out or Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}")
        self.is_open = False
        self.scenario: Record = {}
        self.summary: Record = {}
        self.job, self.resumes, self._explicit_path = job, resumes, out is not None
        self.resumed_after = 0
        """The number of rounds kept from before the run was resumed."""
        self.checkpoint = CheckpointFile(self.path)
        self._records: BinaryIO
        self._kept_bytes, self._cleanup = 0, ExitStack()
        self._spent: Counter[str] = Counter()
        self._statuses: Counter[str] = Counter()
        self._errors: list[Errors] = []
        self._notes: list[str] = []
        with self._writing():
            if resumes:
                self._open_locked("r+b")
            elif (
                self._explicit_path
                and self.path.exists()
                and (self.path.is_file() or os.listdir(self.path))
            ):
                raise SplitbedError(self._exists_message)
            nearest = next(p for p in (self.path, *self.path.absolute().parents) if p.exists())
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise SplitbedError(f"cannot write {self.path}: {nearest} is no folder of yours")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def keep_rounds(self, count: int) -> None:
        """Check the first `count` records. `open` deletes all later ones, even a partial line."""
        with (self.path / "rounds.jsonl").open("rb") as lines:
            for number in range(1, count + 1):
                line = lines.readline()
                if not (line.startswith(b'{"round":%d,' % number) and line.endswith(b"}\n")):
                    raise SplitbedError(
                        f"{lines.name}: round {number} is missing or damaged, though the "
                        f"checkpoint is of round {count}"
                    )
            self.resumed_after, self._kept_bytes = count, lines.tell()

    def earlier_rounds(self) -> Iterator[Record]:
        """Yield the kept records, and add them to the summary. Call once, after `open`."""
        with (self.path / "rounds.jsonl").open("rb") as lines:
            yield from map(self._accumulate, itertools.islice(lines, self.resumed_after))

    def open(self, started: Started) -> None:
        """Create the folder, or rewind it to its checkpoint if the run is resuming."""
        self.scenario = json.loads(started.scenario_json)
        self._fidelity_meter = FidelityMeter(self.scenario)
        self.summary = {
            "format": FORMAT,
            "status": None,
            "error": None,
            "rounds": 0,
            "accuracy": None,
            "time_s": 0.0,
            "wall_s": 0.0,
            "lag_s": None,
            "regret": None,
            "energy_j": None,
            "memory_bytes": None,
            "empty_batteries": {},
            **json.loads(started.facts_json),
        }
        with self._writing():
            if self.resumes:
                self._rewind()
            else:
                self._claim()
                self.is_open = True
                self._replace("scenario.yaml", to_yaml(self._runnable_scenario()))
            if not self.resumed_after:
                self._replace("profile.json", started.profile_json + "\n")

    def add_notice(self, text: str) -> None:
        """Keep a notice that starts with "note: " for the summary. Others only report progress."""
        if text.startswith("note: "):
            self._notes.append(text.removeprefix("note: "))

    def set_nodes(self, nodes_json: str) -> None:
        self._replace("nodes.json", json.dumps(json.loads(nodes_json), indent=2) + "\n")

    def add_round(self, line: bytes) -> Record:
        with self._writing():
            try:
                left = memoryview(line + b"\n")
                while left:
                    left = left[self._records.write(left) :]
            except OSError:
                self._records.truncate(self._kept_bytes)
                raise
        self._kept_bytes += len(line) + 1
        return self._accumulate(line)

    def add_checkpoint_piece(self, name: str, data: bytes) -> None:
        """Append a chunk to the checkpoint. An empty name syncs rounds.jsonl, then commits."""
        with self._writing():
            if name:
                return self.checkpoint.add(name, data)
            os.fsync(self._records.fileno())
            return self.checkpoint.commit()

    def _accumulate(self, line: bytes) -> Record:
        """Parse a record, and add it to the summary's totals."""
        record: Record = from_json(line)
        summary = self.summary
        summary.update(rounds=record["round"], time_s=record["time_s"])
        summary["wall_s"] += record["wall_s"]
        if record["lag_s"] is not None:
            summary["lag_s"] = (summary["lag_s"] or 0.0) + record["lag_s"]
        if record["regret"] is not None:
            summary["regret"] = (summary["regret"] or 0.0) + record["regret"]
        self._count_energy_and_memory(record)
        self._spent.update(record["spent"])
        self._statuses.update(device["status"] for device in record["devices"])
        self._errors.append(self._fidelity_meter.errors(record))
        return record

    def _count_energy_and_memory(self, record: Record) -> None:
        """Sum the energy (None if any round lacks it), and keep the peak memory of any device."""
        summary, energy_j = self.summary, record.get("energy_j")
        so_far = 0.0 if record["round"] == 1 else summary["energy_j"]
        summary["energy_j"] = None if so_far is None or energy_j is None else so_far + energy_j
        peaks = (
            summary["memory_bytes"],
            *(device.get("memory_bytes") for device in record["devices"]),
        )
        summary["memory_bytes"] = max(filter(None, peaks), default=None)
        for fault in record.get("faults", ()):
            if fault["kind"] == "battery":
                summary["empty_batteries"][fault["node"]] = record["round"]

    def add_model_piece(self, owner: str, data: bytes) -> None:
        """Append a chunk to `owner`'s model ("" is the main one). Empty data ends the file."""
        if not re.fullmatch(r"|(device|edge)-\d+", owner):
            raise SplitbedError(f"the controller sent a model for {owner!r}, which is no node")
        name = f"model.{owner}.safetensors" if owner else "model.safetensors"
        with self._writing():
            with (draft := self.path / f".{name}").open("ab") as file:
                file.write(data)
            if not data:
                draft.replace(self.path / name)

    def close(self, status: str, error: str = "", scores_json: str = "") -> None:
        self.checkpoint.drop_draft()
        for draft in self.path.glob(".model*"):
            draft.unlink()
        self.summary |= {
            "status": status,
            "error": error or None,
            **json.loads(scores_json or "{}"),
        }
        self.summary |= {
            "notes": list(dict.fromkeys([*self.summary.get("notes", ()), *self._notes])),
            "spent": dict(self._spent),
            "device_rounds": dict(self._statuses),
            "fidelity": fidelity(self._errors),
        }
        self._replace("summary.json", json.dumps(self.summary, indent=2) + "\n")
        if status == "finished":
            self.checkpoint.path.unlink(missing_ok=True)

    @property
    def _exists_message(self) -> str:
        return f"{self.path} already exists, and a run is never overwritten; choose another --out"

    def _claim(self) -> None:
        """Claim the folder by creating rounds.jsonl exclusively, which is safe if two runs race."""
        wanted = self.path
        for attempt in itertools.count(2):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._open_locked("xb")
                self.checkpoint = CheckpointFile(self.path)
                return
            except FileExistsError:
                if self._explicit_path:
                    raise SplitbedError(self._exists_message) from None
                self.path = wanted.with_name(f"{wanted.name}-{attempt}")

    def _open_locked(self, mode: Literal["xb", "r+b"]) -> None:
        """Open and lock rounds.jsonl. The OS releases the lock however the process ends."""
        self._records = self._cleanup.enter_context((self.path / "rounds.jsonl").open(mode, 0))
        try:
            fcntl.flock(self._records, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._cleanup.close()
            raise SplitbedError(f"{self.path} is still running") from None

    def _rewind(self) -> None:
        """Truncate the records to the checkpoint, and delete the files of the earlier end."""
        for pattern in "summary.json", "model*.safetensors", ".model*", "report.html", "trace.json":
            for file in self.path.glob(pattern):
                file.unlink()
        self._records.truncate(self._kept_bytes)
        self._records.seek(self._kept_bytes)
        self.is_open = True

    def _runnable_scenario(self) -> Record:
        """Copy the user's code into code/, and return the scenario with paths valid from here."""
        copies: dict[str, str] = {}
        for path, name in relative_names(self.job.files).items():
            copies[path] = str(Path("code", name))
            (self.path / copies[path]).parent.mkdir(parents=True, exist_ok=True)
            (self.path / copies[path]).write_bytes(self.job.files[path])

        def to_data(path: str) -> str:
            # Relative within a project, which a container and its host see at different paths.
            folder = self.path.resolve()
            together = all(location.is_relative_to(Path.cwd()) for location in (folder, Path(path)))
            return os.path.relpath(path, folder) if together else path

        scenario: Record = json.loads(json.dumps(self.scenario))
        change_paths(scenario, copies.__getitem__, to_data)
        return scenario

    def _replace(self, name: str, text: str) -> None:
        with self._writing():
            replace(self.path / name, text.encode())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SplitbedError(f"cannot write {self.path}: {error.strerror}") from None
