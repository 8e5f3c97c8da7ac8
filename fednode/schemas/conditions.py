"""The `faults:` and `fleet:` sections: what goes wrong on purpose, and what hardware a simulation assumes."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from fednode.errors import UsageError
from fednode.schemas.base import Chance, Choice, Count, NodeId, NonNegative, Positive, Section, explain, suggestion

MAX_NODES = 1_000_000
MOST_IN_RANGES = 3 * MAX_NODES
_RANGE = r"(0|[1-9]\d{0,8})-([1-9]\d{0,8}|0)"

DEVICES: dict[str, dict[str, float]] = {
    "server": {"speed": 100_000},
    "laptop": {"speed": 20_000},
    "phone": {"speed": 4_000},
    "pi5": {"speed": 2_500},
    "pi4": {"speed": 1_000},
    "pi-zero": {"speed": 200},
}
LINKS: dict[str, dict[str, float]] = {
    "ethernet": {"up": 1000, "down": 1000, "latency": 0.0005},
    "wifi": {"up": 40, "down": 40, "latency": 0.003},
    "dsl": {"up": 1, "down": 16, "latency": 0.015},
    "4g": {"up": 8, "down": 30, "latency": 0.03},
    "3g": {"up": 0.75, "down": 2, "latency": 0.1},
    "satellite": {"up": 3, "down": 25, "latency": 0.3},
    "lte-m": {"up": 0.3, "down": 0.3, "latency": 0.1},
}


def expand_ids(given: Any) -> Any:
    """Ids from an id, a range such as `0-249`, or several of either in a list or between commas."""
    if isinstance(given, str):
        given = [item.strip() for item in given.split(",")]
    elif type(given) is int:
        given = [given]
    if not isinstance(given, list | tuple):
        return given
    ids: list[Any] = []
    for item in given:
        if isinstance(item, str) and (span := re.fullmatch(_RANGE, item)):
            first, last = int(span[1]), int(span[2])
            if not 0 <= last - first < MAX_NODES - len(ids):
                raise ValueError(f"the range {item} must rise, and give at most {MAX_NODES:,} nodes")
            ids.extend(map(str, range(first, last + 1)))
        else:
            ids.append(item)
    return ids


def check_ranges(given: object) -> None:
    """Before they are written out, as a few lines of ranges could fill the memory."""
    spans = re.findall(rf"(?<![\w.-]){_RANGE}(?![\w.-])", str(given))
    if sum(min(abs(int(last) - int(first)), MAX_NODES) for first, last in spans) > MOST_IN_RANGES:
        raise ValueError(f"the ranges under faults and fleet hold more than {MOST_IN_RANGES:,} ids and rounds in all")


NodeIds = Annotated[tuple[NodeId, ...], Field(min_length=1, max_length=MAX_NODES), BeforeValidator(expand_ids)]


def parse_ids(given: object, label: str) -> tuple[str, ...]:
    try:
        return TypeAdapter(NodeIds).validate_python(given)
    except ValidationError as error:
        raise UsageError(f"{label}: {explain(error, most=1).removeprefix('0: ')}") from None


def _preset(presets: dict[str, dict[str, float]]) -> BeforeValidator:
    def look_up(given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if given not in presets:
            raise ValueError(f"unknown preset {given!r:.60}; {suggestion(given, presets)}")
        return presets[given]

    return BeforeValidator(look_up)


class Selection(Section):
    """Some of the nodes: those named, a seeded share of them, or else all."""

    nodes: NodeIds | None = None
    share: Chance | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.nodes is not None and self.share is not None:
            raise ValueError("give 'nodes' or 'share', not both")
        return self


class Churn(Section):
    up: Positive = Field(60, description="Mean seconds online.")
    down: Positive = Field(10, description="Mean seconds offline.")


class Stragglers(Section):
    short_for = "chance"

    chance: Chance = 1
    slowdown: float = Field(5, ge=1, description="Training takes this many times as long.")
    delay: NonNegative = Field(0, description="Seconds added to training.")


class Attack(Choice):
    kinds: ClassVar = {"sign-flip": ("factor",), "scale": ("factor",), "label-flip": ()}

    factor: Positive | None = Field(None, description="Multiplies the update. Null: 1 for sign-flip, 10 for scale.")


class NodeFaults(Section):
    """In a group, a key left at null keeps the value for all nodes."""

    dropout: Chance | None = Field(None, description="The chance that a chosen node vanishes mid-round.")
    downtime: NonNegative | None = Field(None, description="Seconds that a node stays away after a dropout.")
    attack: Attack | None = None
    churn: Churn | None = None
    stragglers: Stragglers | None = None
    latency: NonNegative | None = Field(None, description="Seconds, each way.")
    jitter: NonNegative | None = Field(None, description="Up to this many seconds more, each way.")
    bandwidth: Positive | None = Field(None, description="Mbit/s, each way.")
    loss: float | None = Field(None, ge=0, le=0.9, description="The chance that a message is lost, each way.")
    duplicate: Chance | None = Field(None, description="The chance that a message comes twice, each way.")
    reorder: Chance | None = Field(None, description="The chance that later messages overtake a delivery.")


class FaultGroup(Selection, NodeFaults):
    pass


class ScheduledDropout(Section):
    node: NodeIds
    rounds: Annotated[tuple[Count, ...], Field(min_length=1), BeforeValidator(expand_ids)]


class NetworkPartition(Section):
    nodes: NodeIds
    round: Count = Field(description="The nodes lose the broker when they reach this round.")
    seconds: Positive


class Faults(NodeFaults):
    groups: tuple[FaultGroup, ...] = ()
    schedule: tuple[ScheduledDropout, ...] = ()
    partitions: tuple[NetworkPartition, ...] = ()

    @property
    def layers(self) -> tuple[NodeFaults, ...]:
        return (self, *self.groups)


class Device(Section):
    speed: Positive = Field(description="Training examples a second.")


class Link(Section):
    up: Positive | None = Field(None, description="Mbit/s.")
    down: Positive | None = Field(None, description="Mbit/s.")
    latency: NonNegative = Field(0, description="Seconds, each way.")
    loss: float = Field(0, ge=0, le=0.9, description="The chance that a message is lost, each way.")


class FleetGroup(Selection):
    device: Annotated[Device | None, _preset(DEVICES)] = None
    link: Annotated[Link | None, _preset(LINKS)] = None


Fleet = Annotated[tuple[FleetGroup, ...], BeforeValidator(lambda given: [given] if isinstance(given, dict) else given)]
