"""The `fednode` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import signal
import sys
import threading
from typing import Annotated

import typer

from fednode.cli import deploying, federating, looking, using
from fednode.cli.output import tell
from fednode.errors import FednodeError, UsageError

app = typer.Typer(
    help="Federated learning over MQTT. Start with: fednode run",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (federating.run, federating.simulate, federating.coordinator, federating.join, federating.status):
    app.command()(command)
for group in (using.app, looking.app, deploying.app):
    app.add_typer(group)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fednode {version('fednode')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="fednode")
    except FednodeError as error:
        tell(f"Error: {error}")
        _exit(error.exit_status)
    except ModuleNotFoundError as error:
        tell(f"Error: this needs the package '{error.name}', which is not installed here; install fednode in full")
        _exit(UsageError.exit_status)
    except SystemExit as request:
        _exit(int(request.code or 0))


def _exit(status: int) -> None:
    if any(thread.name == "fednode training" for thread in threading.enumerate()):
        # An abandoned job is still running, and torch aborts a process that shuts down under one.
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # Spares the shutdown a last collection of all that torch has loaded.
    sys.exit(status)
