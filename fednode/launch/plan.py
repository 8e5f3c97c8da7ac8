"""The lines that say what a run is about to do."""

from pathlib import Path

from fednode.algorithms.mixing import spectral_gap
from fednode.algorithms.privacy import Mechanism
from fednode.algorithms.sampling import cohort_size
from fednode.algorithms.topology import graph_of
from fednode.errors import UsageError
from fednode.jobs import Described
from fednode.schemas.config import Config
from fednode.schemas.sharing import flatten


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
    nodes = "any nodes that join" if config.nodes == "open" else f"{len(config.node_ids):,} nodes"
    method = "split learning" if config.mode == "vertical" else Path(config.algorithm.kind).name
    lines = {"federation": (f"{config.name}: {config.mode}, {method}, {nodes}, {config.rounds:,} rounds")}
    if config.mode == "decentralized" and not config.baseline:
        lines["topology"] = _topology(config, engine)
    elif config.round.fraction < 1 and config.node_ids:
        lines["federation"] += (
            f" of {max(cohort_size(config.round.fraction, len(config.node_ids)), config.round.min_nodes):,}"
        )
    lines |= {key: line for key, line in engine.describe().items() if simulated or key != "engine"}
    if faults := dict(flatten(config.faults.model_dump(mode="json", exclude_defaults=True))):
        lines["faults"] = ", ".join(
            f"{len(value)} {key}" if isinstance(value, list) else f"{key} {value}" for key, value in faults.items()
        )
    if not config.codec.exact:
        lines["codec"] = ", ".join(f"{key} {value}" for key, value in config.codec.model_dump().items()).removeprefix(
            "kind "
        )
    if privacy := config.privacy:
        lines["privacy"] = f"clipping to {privacy.clip:g} and noise, on the {privacy.where}"
        if leading:  # The accountant needs torch, which a device may not have.
            mechanism = Mechanism(config)
            budget = f"epsilon {mechanism.epsilon(config.rounds):.3g} at delta {privacy.delta:g} by the last round"
            lines["privacy"] += f": multiplier {mechanism.noise:.3g}, {budget}"
    if config.baseline:
        lines["baseline"] = f"{config.baseline}: only the data, the model and the training settings apply"
    if config.fleet and not simulated:
        lines["fleet"] = "not applied: it describes simulated hardware, and this run has real hardware"
    return lines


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
