"""Callbacks that follow a run as it goes, such as the progress lines, the report or a sweep."""

from splitbed.results.reader import Record
lazy from splitbed.results.writer import RunFolder


class Callback:
    """Base class; every callback does nothing."""

    def notice(self, text: str) -> None:
        """Called with a status message, such as what the run is waiting for."""

    def started(self, folder: RunFolder) -> None:
        pass

    def round(self, record: Record) -> None:
        pass


class CallbackList(Callback):
    """Calls several callbacks in order."""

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
