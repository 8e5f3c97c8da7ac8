"""The commands that run a federation, or look at one."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from fednode.cli.options import Dashboard, Out, Overrides, RequiredSource, Resume, Source, Tensorboard, connecting
from fednode.cli.output import tell
from fednode.errors import UsageError

if TYPE_CHECKING:
    from fednode.launch.request import Request
    from fednode.mqtt.access import Access
    from fednode.runs.recorder import Ending

Start = Callable[["Request"], "Ending"]


class Baseline(StrEnum):
    pooled = "pooled"
    alone = "alone"


def _request(source: str | None, overrides: list[str] | None, access: "Access | None", **fields: Any) -> "Request":
    from fednode.launch.request import Request
    from fednode.runs.config_file import parse_override

    layers = [parse_override(text) for text in overrides or ()]
    return Request(source, access.layers(source, layers) if access else layers, resumes_newest=True, **fields)


def _show(start: Start, request: "Request") -> "Ending":
    from fednode.display import Display
    from fednode.mqtt.broker_guard import allow_many_connections

    allow_many_connections()
    with Display() as display:
        ending = start(replace(request, watcher=display))
        display.on_ending(ending)
    return ending


def _launch(start: Start, request: "Request") -> None:
    with ExitStack() as aftermath:
        ending = _show(start, replace(request, aftermath=aftermath))
        if request.dashboard and ending.summary.status == "finished" and sys.stdin.isatty() and sys.stderr.isatty():
            tell("The dashboard stays up until you press Enter")
            with suppress(KeyboardInterrupt):
                sys.stdin.readline()
    if ending.error:
        raise ending.error
    if ending.summary.status == "interrupted":
        raise Exit(130)


@connecting
def run(
    config: Source = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
    processes: Annotated[
        int | None, Option(min=1, metavar="N", help="Processes for the nodes. [default: one a core]")
    ] = None,
    dashboard: Dashboard = False,
    tensorboard: Tensorboard = False,
    access: "Access | None" = None,
) -> None:
    """Run a whole federation on this machine, over MQTT: on a private Mosquitto, or on --broker."""
    from fednode.launch import start

    if access and access.identity:
        raise UsageError("--credentials are for one role, and `run` plays them all; use `coordinator` and `join`")
    request = _request(config, overrides, None, out=out, resume=resume, dashboard=dashboard, tensorboard=tensorboard)
    _launch(lambda request: start.run(request, access.broker if access else None, processes), request)


def simulate(
    config: Source = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
    replay: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Repeat who took part in a run. Give each joined peer's folder.")
    ] = None,
    baseline: Annotated[
        Baseline | None, Option(help="Train without federating, to compare: on all the data, or each node alone.")
    ] = None,
    dashboard: Dashboard = False,
    tensorboard: Tensorboard = False,
) -> None:
    """Run the same federation in one program, on a virtual clock."""
    from fednode.launch import start

    overrides = [*(overrides or ()), *([f"baseline={baseline}"] if baseline else ())]
    request = _request(config, overrides, None, out=out, resume=resume, dashboard=dashboard, tensorboard=tensorboard)
    _launch(lambda request: start.simulate(request, replay or ()), request)


@connecting
def coordinator(
    access: "Access",
    config: RequiredSource,
    data: Annotated[Path | None, Option(metavar="PATH", help="The ids and labels, in vertical mode.")] = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
) -> None:
    """Coordinate devices that join."""
    from fednode.launch import start
    from fednode.supplied import Supplied

    access.require("coordinator")
    request = _request(config, overrides, access, out=out, resume=resume, supplied=Supplied(device_data=data))
    _launch(lambda request: start.coordinate(request, access.broker), request)


@connecting
def join(
    access: "Access",
    config: Source = None,
    node: Annotated[
        str | None,
        Option(metavar="ID", help="This device's id, or several, such as 0-249. [default: the credentials']"),
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="This device's own data, under data.source: nodes.")
    ] = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
    stay: Annotated[
        bool, Option("--stay", help="Stay up for the next run, for ever. Each gets a numbered folder under --out.")
    ] = False,
) -> None:
    """Take part as a device. Without CONFIG, the plan comes from the coordinator."""
    from fednode.launch import start
    from fednode.supplied import Supplied

    nodes = access.choose_nodes(node)
    # Credentials rule out a mistyped address, so a silent broker is one that has yet to come up.
    broker = replace(access.broker, patient=stay or access.identity is not None)
    request = _request(config, overrides, access, out=out, resume=resume, supplied=Supplied(device_data=data))
    if stay:
        _stay(lambda request: start.join(request, broker, nodes), request, out or Path("runs", f"node-{nodes[0]}"))
    else:
        _launch(lambda request: start.join(request, broker, nodes), request)


def _stay(start: Start, request: "Request", folder: Path) -> None:
    from fednode.mqtt.staying import stay

    if replace(request, out=folder, resume=True).resolve()[0].mode == "decentralized":
        raise UsageError("--stay waits for a coordinator's next run, and peers have none; remove it")
    stay(lambda path: _show(start, replace(request, out=path, resume=True)), folder, tell)


@connecting
def status(access: "Access", name: Annotated[str | None, Option(help="Only this federation.")] = None) -> None:
    """Show who is online, in which round, and whom the round waits for."""
    from fednode.cli.status_table import show_status

    show_status(access, name)
