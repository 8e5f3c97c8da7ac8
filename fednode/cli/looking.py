"""The commands that watch, draw and compare runs."""

import typer

app = typer.Typer()
