"""The `splitbed` command. The commands import lazily, so that --help is instant."""

# --help lists the commands in this order.
from splitbed.cli import starting, running, studies, pages, checking, calibrate, security  # noqa: I001
from splitbed.cli.program import app

__all__ = ["app", "calibrate", "checking", "pages", "running", "security", "starting", "studies"]
