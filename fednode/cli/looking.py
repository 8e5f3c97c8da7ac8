"""The commands that watch, draw and compare runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from fednode.cli.options import Overrides, Source, connecting
from fednode.cli.output import print_table, tell
from fednode.errors import UsageError

if TYPE_CHECKING:
    from fednode.mqtt.access import Access
    from fednode.report.feed import Feed

app = Typer()

_TARGET_HELP = "Count rounds, time and bytes to this accuracy, such as 0.9, or else loss. [default: near the best]"
Target = Annotated[float | None, Option(metavar="SCORE", help=_TARGET_HELP)]


def _feed(run: Path | None, access: "Access | None", name: str | None) -> "Feed":
    from fednode.report.broker import BrokerFeed
    from fednode.report.folders import FolderFeed
    from fednode.runs.folder import read_summary

    if access and not run:
        return BrokerFeed(access.broker, access.choose_federation(name))
    if access or not run:
        raise UsageError("give either a run's folder or --broker URL, such as: fednode dashboard runs/digits")
    if name:
        raise UsageError("--name chooses among a broker's federations, so it has no effect on a folder; remove it")
    if run.is_file() or any(run.glob("*.*")) or any(run.glob("*/summary.json")):
        read_summary(run)  # A folder that is empty or absent may be one that a run is about to use.
    return FolderFeed(run)


@app.command()
@connecting
def dashboard(
    run: Annotated[Path | None, Argument(metavar="[RUN]", show_default=False, help="A run's folder.")] = None,
    name: Annotated[str | None, Option(help="Only this federation of the broker's.")] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="On loopback. 0: any that is free.")] = 0,
    access: "Access | None" = None,
) -> None:
    """Watch a run's folder, or the federations on a broker, in a browser."""
    from fednode.report.extra import FOR_PAGES, require

    require("The dashboard", *FOR_PAGES)
    from fednode.report.live import listen
    from fednode.report.server import Dashboard

    feed = _feed(run, access, name)
    listener, url = listen(port)
    if run and not run.exists():
        tell(f"{run} does not exist yet, so the page waits for it")
    tell(f"The dashboard is at {url} until you press Ctrl-C")
    Dashboard(feed).show(listener)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs' folders, or folders of them.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A folder, or a .html file. [default: RUN itself, or else report/]")
    ] = None,
    target: Target = None,
) -> None:
    """Draw one run, or compare several: an HTML page, a table, and figures as PNG and SVG."""
    from fednode.report.extra import require

    require("A report", "vl_convert")
    _report(runs, out or (runs[0] if len(runs) == 1 else Path("report")), target)


def _report(runs: list[Path], out: Path, target: float | None) -> None:

    from fednode.report.export import write_report

    page, table = write_report(runs, out, target)
    print_table(table.text_rows())
    print(table.caption(), flush=True)
    tell(f"The report is {page}, with its table and figures beside it")


@app.command()
def sweep(
    config: Source = None,
    over: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,...", help="The values to try, such as train.lr=0.1,0.01. Repeatable."),
    ] = None,
    seeds: Annotated[int, Option(min=1, metavar="N", help="Run each setting with this many seeds.")] = 1,
    overrides: Overrides = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The sweep's folder. [default: runs/NAME-sweep]")] = None,
    target: Target = None,
    processes: Annotated[int | None, Option(min=1, metavar="N", help="Runs at a time. [default: one a core]")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on where it stopped, as a sweep always does.")] = False,
) -> None:
    """Simulate every combination of some settings, on all cores, and compare them."""
    from fednode.report.extra import require
    from fednode.sweep.grid import plan_sweep
    from fednode.sweep.pool import run_sweep

    require("A sweep's report", "vl_convert")
    folder, trials = plan_sweep(config, overrides or (), over or (), seeds, out)
    try:
        failures = run_sweep(trials, processes, tell)
    except KeyboardInterrupt:
        tell("Interrupted. Give the same command to go on.")
        raise Exit(130) from None
    if finished := [trial.path for trial in trials if trial.path not in failures]:
        _report(finished, folder, target)
    if failures:
        path, error = next(iter(failures.items()))
        raise type(error)(
            f"{len(failures)} of {len(trials)} runs failed, and are not in the report. {path.name}: {error}"
        )
