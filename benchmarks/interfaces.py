"""The three ways in which users start work. Each gives a command, to be watched from outside."""

import sys
from contextlib import ExitStack

from stack import Stack
from watching import SPLITBED, scenario_file, scratch, splitbed_run


class Cli(ExitStack):
    def scratch(self):
        return scratch()

    def run(self, given, out):
        return splitbed_run(given, out)

    def sweep(self, given, seeds, out):
        return [*SPLITBED, "sweep", scenario_file(given, out), f"--seeds={seeds}", "--out", out]

    def report(self, folder):
        return [*SPLITBED, "report", folder]


class Python(Cli):
    """A run always has its report, whose libraries load during the first rounds."""

    def run(self, given, out):
        return _builder("splitbed.run(a[0], out=a[1])", scenario_file(given, out), out)

    def sweep(self, given, seeds, out):
        return _builder(
            f"splitbed.sweep(a[0], seeds={seeds}, out=a[1])", scenario_file(given, out), out
        )

    def report(self, folder):
        return _builder(
            "r = splitbed.load(a[0]); r.rounds, r.devices, r.steps, dict(r.figures)", folder
        )


def _builder(line, *arguments):
    return [
        sys.executable,
        "-P",
        "-c",
        f"import sys, splitbed; a = sys.argv[1:]; {line}",
        *arguments,
    ]


class Compose(Cli):
    """Runs go to a stack that is scaled for each. Sweeps and reports never use one."""

    def __enter__(self):
        self._stack = self.enter_context(Stack())
        return self

    def scratch(self):
        return scratch(self._stack.data)

    def run(self, given, out):
        live = given["clock"] != "simulated"
        self._stack.up(given["devices"]["count"] if live else 1, scenario="")
        return [*super().run(given, out), "--attach", self._stack.address]


INTERFACES = {"cli": Cli, "python": Python, "compose": Compose}
