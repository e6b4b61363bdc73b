"""The `splitbed` command, one file per command. Commands import lazily, so --help is instant."""

# Importing a file registers its command, and --help lists the commands in this order.
from splitbed.cli import init, run, sweep, reproduce, report, dashboard  # noqa: F401, I001
from splitbed.cli import verify, profile, privacy, doctor, calibrate, certificates  # noqa: F401
from splitbed.cli.app import app

__all__ = ["app"]
