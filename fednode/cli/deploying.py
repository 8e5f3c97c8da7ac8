"""The commands that set a broker up, and check one."""

import typer

app = typer.Typer()
