"""Whoever follows a run as it goes: the progress lines, the report, a sweep."""

from splitbed.results.reader import Record
lazy from splitbed.results.writer import RunFolder


class Callback:
    """This one looks away."""

    def notice(self, text: str) -> None:
        """What the run is waiting for."""

    def started(self, folder: RunFolder) -> None:
        pass

    def round(self, record: Record) -> None:
        pass


class CallbackList(Callback):
    """Several as one."""

    def __init__(self, *callbacks: Callback) -> None:
        self._callbacks = callbacks

    def notice(self, text: str) -> None:
        for callback in self._callbacks:
            callback.notice(text)

    def started(self, folder: RunFolder) -> None:
        for callback in self._callbacks:
            callback.started(folder)

    def round(self, record: Record) -> None:
        for callback in self._callbacks:
            callback.round(record)
