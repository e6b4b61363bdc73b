"""`splitbed certificates`: write the TLS certificates and token for a testbed."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.app import app, exit_on_error
lazy from splitbed.launch.certificates import TOKEN, write_secrets
lazy from splitcore.wire.tls import TLS_VARIABLE
lazy from splitcore.wire.token import FILE_VARIABLE


@app.command(short_help="Make the keys for a testbed on several machines.")
def certificates(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write them.")],
    days: Annotated[int, typer.Option(min=1, max=36_500, help="How long they last.")] = 3650,
) -> None:
    """Make TLS certificates and a token. Whoever has a copy can run code on the testbed."""
    with exit_on_error():
        write_secrets(folder, days)
    tls, token = (shlex.quote(str(path.absolute())) for path in (folder, folder / TOKEN))
    typer.echo(f"Copy {folder} to each machine of the testbed, keep it private, and set there:")
    typer.echo(f"export {TLS_VARIABLE}={tls} {FILE_VARIABLE}={token}")
