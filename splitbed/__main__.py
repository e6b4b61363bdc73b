"""`python -m splitbed` runs the command line."""

from splitbed.cli import app

app(prog_name="splitbed")
