"""`splitbed init`: write a starter scenario."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.app import app, exit_on_error
lazy from splitbed.scenarios.schema.json_schema import schema_text
lazy from splitbed.scenarios.schema.starter import write_starter


@app.command(short_help="Write a commented scenario to start from.")
def init(
    file: Annotated[Path, typer.Argument(help="It must not exist yet.")] = Path("scenario.yaml"),
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema, and write nothing.")
    ] = False,
) -> None:
    """Write a commented scenario, and beside it a JSON Schema that editors complete keys from."""
    if schema:
        typer.echo(schema_text(), nl=False)
        return
    with exit_on_error():
        write_starter(file)
    typer.echo(f"wrote {file}; to train it: splitbed run {shlex.quote(str(file))}")
