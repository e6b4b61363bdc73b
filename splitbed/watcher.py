"""Whoever follows a run as it goes: the progress lines, the report, a sweep."""

from splitbed.run_files import Record
lazy from splitbed.run_folder import RunFolder


class Watcher:
    """This one looks away."""

    def notice(self, text: str) -> None:
        """What the run is waiting for."""

    def started(self, folder: RunFolder) -> None:
        pass

    def round(self, record: Record) -> None:
        pass


class Watchers(Watcher):
    """Several as one."""

    def __init__(self, *watchers: Watcher) -> None:
        self._watchers = watchers

    def notice(self, text: str) -> None:
        for watcher in self._watchers:
            watcher.notice(text)

    def started(self, folder: RunFolder) -> None:
        for watcher in self._watchers:
            watcher.started(folder)

    def round(self, record: Record) -> None:
        for watcher in self._watchers:
            watcher.round(record)
