"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Source = Annotated[
    str | None,
    Argument(metavar="[CONFIG]", show_default=False, help="A YAML, JSON or TOML file, or a bundled example's name."),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=YAML", help="Override a key, such as train.lr=0.1. Repeatable.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run's folder. [default: a new one under runs/]")]
Resume = Annotated[bool, Option("--resume", help="Go on with the run in the folder, or start it if there is none.")]
BrokerUrl = Annotated[str, Option("--broker", metavar="URL", help="Such as mqtt://localhost:1883.")]
