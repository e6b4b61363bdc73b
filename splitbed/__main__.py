from splitbed.cli import app

app(prog_name="splitbed")
