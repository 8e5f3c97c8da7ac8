"""The arguments that several commands take."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_SOURCE_HELP = "A YAML, JSON or TOML file, or a bundled example's name."
Source = Annotated[str | None, Argument(metavar="[CONFIG]", show_default=False, help=_SOURCE_HELP)]
RequiredSource = Annotated[str, Argument(metavar="CONFIG", help=_SOURCE_HELP)]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=YAML", help="Override a key, such as train.lr=0.1. Repeatable.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run's folder. [default: a new one under runs/]")]
Resume = Annotated[bool, Option("--resume", help="Go on with the run in the folder, or start it if there is none.")]
Dashboard = Annotated[bool, Option("--dashboard", help="Watch the run in a browser.")]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Also write the metrics for TensorBoard.")]


def _file(text: str) -> Any:
    return Annotated[Path | None, Option(metavar="FILE", help=text)]


_BROKER_HELP = "Such as mqtt://localhost:1883; or mqtts, ws, wss. Repeat it for brokers to fail over to."
_CONNECTION: dict[str, tuple[Any, Any]] = {
    "urls": (Annotated[list[str] | None, Option("--broker", metavar="URL", help=_BROKER_HELP)], None),
    "credentials": (_file("From `fednode broker add-node`. It also says where the broker is."), None),
    "username": (Annotated[str | None, Option(metavar="NAME", help="Or set FEDNODE_USERNAME.")], None),
    "password_file": (_file("A file that holds the password. Or set FEDNODE_PASSWORD."), None),
    "ca": (_file("Trust this authority's certificate, and not the system's."), None),
    "cert": (_file("A client certificate."), None),
    "key": (_file("Its key, if that is in another file."), None),
    "allow_cleartext_password": (
        Annotated[bool, Option("--allow-cleartext-password", help="Send a password to another host without TLS.")],
        False,
    ),
}
"""The arguments of `fednode.mqtt.access.resolve`, with their defaults."""


def connecting(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the connection options in place of its parameter `access`, which gets what they come to.

    Where that parameter defaults to None, the options may be left out.
    """
    signature = inspect.signature(command)
    optional = signature.parameters["access"].default is None

    @wraps(command)
    def connected(**arguments: Any) -> None:
        from fednode.mqtt.access import resolve

        options = {name: arguments.pop(name) for name in _CONNECTION}
        command(access=None if optional and not any(options.values()) else resolve(**options), **arguments)

    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [old.replace(kind=kind) for name, old in signature.parameters.items() if name != "access"]
    parameters += [
        inspect.Parameter(name, kind, default=default, annotation=annotation)
        for name, (annotation, default) in _CONNECTION.items()
    ]
    connected.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    connected.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del connected.__wrapped__
    return connected
