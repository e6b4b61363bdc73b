"""The `splitbed` command. Each command imports what it needs itself, so that --help is instant."""

from splitbed.cli import checking, pages, running, security, starting, studies
from splitbed.cli.program import app

__all__ = ["app", "checking", "pages", "running", "security", "starting", "studies"]
