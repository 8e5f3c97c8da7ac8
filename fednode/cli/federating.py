"""The commands that run a federation, or look at one."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fednode.cli.options import BrokerUrl, Out, Overrides, Resume, Source

if TYPE_CHECKING:
    from fednode.launch.request import Request
    from fednode.runs.recorder import Ending


def _launch(
    start: Callable[["Request"], "Ending"],
    source: str | None,
    overrides: list[str] | None,
    out: Path | None,
    resume: bool,
    data: Path | None = None,
) -> None:
    from fednode.display import Display
    from fednode.launch.request import Request
    from fednode.mqtt.broker_guard import allow_many_connections
    from fednode.runs.config_file import parse_override
    from fednode.supplied import Supplied

    allow_many_connections()
    layers = [parse_override(text) for text in overrides or ()]
    with Display() as display:
        ending = start(Request(source, layers, out, resume, Supplied(device_data=data), display))
        display.on_ending(ending)
    if ending.error:
        raise ending.error
    if ending.summary.status == "interrupted":
        raise Exit(130)


def run(
    config: Source = None,
    broker: Annotated[str | None, Option(metavar="URL", help="Use this broker instead of a private Mosquitto.")] = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
    processes: Annotated[
        int | None, Option(min=1, metavar="N", help="Processes for the nodes. [default: one a core]")
    ] = None,
) -> None:
    """Run a whole federation on this machine, over MQTT."""
    from fednode.launch import start
    from fednode.mqtt.address import Broker

    _launch(
        lambda request: start.run(request, Broker.parse(broker) if broker else None, processes),
        config,
        overrides,
        out,
        resume,
    )


def simulate(
    config: Source = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
    replay: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Repeat who took part in a run. Give each joined peer's folder.")
    ] = None,
) -> None:
    """Run the same federation in one program, on a virtual clock."""
    from fednode.launch import start

    _launch(lambda request: start.simulate(request, replay or ()), config, overrides, out, resume)


def coordinator(
    config: Annotated[str, Argument(metavar="CONFIG", help="A YAML, JSON or TOML file, or a bundled example's name.")],
    broker: BrokerUrl,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
) -> None:
    """Coordinate devices that join."""
    from fednode.launch import start
    from fednode.mqtt.address import Broker

    _launch(lambda request: start.coordinate(request, Broker.parse(broker)), config, overrides, out, resume)


def join(
    broker: BrokerUrl,
    node: Annotated[str, Option(metavar="ID", help="This device's id, or several, such as 0-249.")],
    config: Source = None,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="This device's own data, under data.source: nodes.")
    ] = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
) -> None:
    """Take part as a device. Without CONFIG, the plan comes from the coordinator."""
    from fednode.launch import start
    from fednode.mqtt.address import Broker

    _launch(lambda request: start.join(request, Broker.parse(broker), node), config, overrides, out, resume, data)


def status(
    broker: BrokerUrl,
    name: Annotated[str | None, Option(help="Only this federation.")] = None,
) -> None:
    """Show who is online, in which round, and whom the round waits for."""
    from fednode.cli.status_table import show_status

    show_status(broker, name)
