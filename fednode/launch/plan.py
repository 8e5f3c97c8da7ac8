"""The lines that say what a run is about to do."""

from pathlib import Path
from typing import cast

from fednode.algorithms.mixing import spectral_gap
from fednode.algorithms.privacy import Mechanism
from fednode.algorithms.sampling import cohort_size
from fednode.algorithms.space import Space
from fednode.algorithms.topology import graph_of
from fednode.errors import UsageError
from fednode.jobs import Described, Engine
from fednode.schemas.base import OWN
from fednode.schemas.config import Codec, Config
from fednode.schemas.sharing import flatten
from fednode.wire.codecs.coder import FEWEST_LOSSY, Coder
from fednode.wire.layout import Layout
from fednode.wording import counted

DROWNING_NOISE = 10
_LISTED_FAULTS = {"groups": "group", "schedule": "scheduled dropout", "partitions": "partition"}


def check_graph(config: Config) -> None:
    if config.mode == "decentralized":
        graph = graph_of(config)
        node = min(graph, key=lambda node: len(graph[node]))
        if config.round.min_nodes > len(graph[node]) + 1:
            raise UsageError(
                f"round.min_nodes is {config.round.min_nodes}, but peer {node} and "
                f"its neighbours are only {len(graph[node]) + 1}"
            )


def describe(config: Config, engine: Described, *, simulated: bool, leading: bool) -> dict[str, str]:
    lines = {"federation": _federation(config)}
    if config.mode == "decentralized" and not config.baseline:
        lines["topology"] = _topology(config, engine)
    lines |= {key: line for key, line in engine.describe().items() if simulated or key != "engine"}
    if faults := dict(flatten(config.faults.model_dump(mode="json", exclude_defaults=True))):
        lines["faults"] = ", ".join(
            counted(len(value), _LISTED_FAULTS[key]) if key in _LISTED_FAULTS else f"{key} {value}"
            for key, value in faults.items()
        )
    if not config.codec.exact:
        lines["codec"] = _codec(config.codec, cast(Engine, engine).layout)
    if config.privacy:
        lines["privacy"] = _privacy(Mechanism(config), config.rounds, cast(Engine, engine).layout, leading=leading)
    if config.baseline:
        lines["baseline"] = f"{config.baseline}: only the data, the model and the training settings apply"
    if config.fleet and not simulated:
        lines["fleet"] = "not applied: it describes simulated hardware, and this run has real hardware"
    return lines


def _federation(config: Config) -> str:
    size, kind = len(config.node_ids), config.algorithm.kind
    nodes = counted(size, "node") if size else "any nodes that join"
    method = "split learning" if config.mode == "vertical" else "your algorithm" if kind == OWN else Path(kind).name
    line = f"{config.name}: {config.mode}, {method}, {nodes}, {counted(config.rounds, 'round')}"
    if config.round.fraction < 1 and size:
        line += f" of {max(cohort_size(config.round.fraction, size), config.round.min_nodes):,}"
    return line


def _codec(codec: Codec, layout: Layout) -> str:
    if not any(map(Coder(codec, layout.parts).is_lossy, layout.parts)):
        return f"{codec.kind} is not applied: a model of under {FEWEST_LOSSY} real weights travels exactly"
    return ", ".join(f"{key} {value}" for key, value in codec.model_dump().items()).removeprefix("kind ")


def _privacy(mechanism: Mechanism, rounds: int, layout: Layout, *, leading: bool) -> str:
    settings = mechanism.settings
    line = f"clipping to {settings.clip:g} and noise, on the {settings.where}"
    if not leading:  # The accountant needs torch, which a device may not have.
        return line
    budget = f"epsilon {mechanism.epsilon(rounds):.3g} at delta {settings.delta:g} by the last round"
    line += f": multiplier {mechanism.noise:.3g}, {budget}"
    if (ratio := mechanism.noise_ratio(Space(layout).part.size)) > DROWNING_NOISE:
        line += f". A round's noise is {ratio:,.0f} times its largest step: use more nodes, or a smaller model"
    return line


def _topology(config: Config, engine: Described) -> str:
    graph = graph_of(config)
    if config.algorithm.kind == "allreduce":
        return "a ring of whoever is there"
    if config.algorithm.kind.endswith("gossip") or config.topology.kind == "exponential":
        return f"{config.topology.kind}, one partner a round"
    known = {node: count for node in graph if (count := engine.examples(node))}
    if config.weighting == "examples" and len(known) < len(graph):
        return config.topology.kind
    gap = spectral_gap(config, graph, dict.fromkeys(graph, 1) | known)
    if gap is None:
        return config.topology.kind
    line = f"{config.topology.kind}, spectral gap {gap:.3g}"
    if gap * config.rounds < 1:
        advice = "weighting: uniform, a denser topology" if config.weighting == "examples" else "a denser topology"
        line += f". Peers need about {1 / gap:,.0f} rounds to agree: use {advice} or more rounds"
    return line
