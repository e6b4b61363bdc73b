"""Writes a run's scalars for TensorBoard to its folder's tensorboard/ as the rounds end."""

from typing import Any, Self

from splitbed.launch.callbacks import Callback
from splitbed.results.reader import Record
from splitbed.results.writer import RunFolder
from splitcore.errors import SplitbedError

_TAGS = {
    "learning": ("loss", "accuracy", "balanced_accuracy", "own_classes_accuracy"),
    "time": ("latency_s", "predicted_s", "time_s", "lag_s"),
    "cost": ("energy_j",),
    "planning": ("participants", "prediction_error", "regret"),
}


class TensorBoard(Callback):
    """The callback that writes the scalars. TensorBoard's step is the round number."""

    def __init__(self) -> None:
        try:
            from tensorboard.summary import Writer  # type: ignore[import-untyped]
        except ImportError:
            raise SplitbedError(
                "--tensorboard needs TensorBoard; install it with `pip install tensorboard`"
            ) from None
        self._open = Writer
        self._writer: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def started(self, folder: RunFolder) -> None:
        self._writer = self._open(str(folder.path.resolve() / "tensorboard"))

    def round(self, record: Record) -> None:
        values = {f"{group}/{key}": record.get(key) for group in _TAGS for key in _TAGS[group]}
        values |= {f"spent/{key}": seconds for key, seconds in record["spent"].items()}
        for tag, value in values.items():
            if value is not None:
                self._writer.add_scalar(tag, value, record["round"])
