"""Refuses the combinations of settings that cannot work, or in which one would be ignored."""

from collections.abc import Iterator
from operator import attrgetter

from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES

_NOT_VERTICAL = (
    *("learner", "algorithm", "privacy", "topology", "weighting", "codec", "baseline", "engine", "device", "stop"),
    *("round.fraction", "round.over_select", "round.wait_for", "evaluate.unmixed", "train.steps"),
    *("model.weights", "model.frozen", "model.local"),
    *("data.partition", "data.samples_per_node", "data.augment", "data.window"),
)


def check_combination(config: Config, *, simulated: bool) -> None:
    """What depends on the algorithm's needs is checked where it is built."""
    if problem := next(_problems(config, simulated), None):
        raise UsageError(problem)


def _problems(config: Config, simulated: bool) -> Iterator[str]:
    defaults = Config(mode=config.mode)

    def unused(reason: str, *keys: str) -> Iterator[str]:
        for key in keys:
            if attrgetter(key)(config) != attrgetter(key)(defaults):
                yield f"{key} has no effect {reason}; remove it"

    if config.learner:
        yield from unused(
            "with a learner, which brings its own data, model and training", "data", "model", "train", "task", "device"
        )
    if config.mode == "vertical":
        yield from unused("in vertical mode", *_NOT_VERTICAL)
        yield from _vertical_problems(config)
    else:
        yield from unused("outside vertical mode", "vertical")
    if config.mode == "horizontal":
        yield from unused("in horizontal mode (set mode: decentralized to use it)", "topology", "evaluate.unmixed")
    elif config.mode == "decentralized":
        yield from unused(
            "in decentralized mode, where every peer takes part (try faults.dropout)",
            "round.fraction",
            "round.over_select",
        )
        yield from unused(
            "in decentralized mode, where no peer knows the others' scores", "stop.target", "stop.patience"
        )
    if config.privacy:
        yield from unused("with privacy, whose rounds take whoever was sampled", "round.min_nodes", "round.over_select")
        if config.mode != "horizontal" or config.nodes == "open" or config.weighting != "uniform":
            yield "privacy needs horizontal mode, a fixed list of nodes and weighting: uniform"
        if config.privacy.repeatable and not simulated:
            yield (
                "privacy.repeatable draws noise from the seed, which every node knows; "
                "it is for `fednode simulate` only"
            )
        if config.privacy.where == "coordinator" and config.codec.kind == "topk":
            yield (
                "privacy at the coordinator clips what arrives, which defeats top-k's error feedback; use another codec"
            )
    if config.baseline and not simulated:
        yield "a baseline has no federation to run over MQTT; use `fednode simulate`"
    attacks = [layer.attack.kind for layer in config.faults.layers if layer.attack]
    if config.learner and "label-flip" in attacks:
        yield "faults: label-flip needs the nodes' labels, which a learner keeps to itself"
    if config.evaluate.every == 0:
        yield from unused("when evaluate.every is 0", "stop", "evaluate.unmixed")
    if config.round.fraction == 1:
        yield from unused("while round.fraction is 1, as there are no more nodes to choose", "round.over_select")
    yield from _roster_problems(config)
    yield from _selection_problems(config)


def _vertical_problems(config: Config) -> Iterator[str]:
    on_nodes, columns = config.data.source == ON_NODES, config.vertical.columns
    if config.model.kind not in ("linear", "mlp"):
        yield "model: in vertical mode it is each node's bottom model, which is linear or mlp"
    if any(layer.attack for layer in config.faults.layers):
        yield "faults: attacks have no effect in vertical mode; remove them"
    if on_nodes and (columns or config.vertical.id is None):
        yield (
            "with data.source: nodes each device's file decides its columns; give vertical.id, and no vertical.columns"
        )
    if columns and set(columns) != set(config.node_ids):
        yield "vertical.columns must name each of the nodes, and no others"


def _roster_problems(config: Config) -> Iterator[str]:
    if config.nodes != "open":
        for key in ("min_nodes", "wait_for"):
            if (getattr(config.round, key) or 0) > len(config.node_ids):
                yield f"round.{key} is {getattr(config.round, key)}, but there are only {len(config.node_ids)} nodes"
    elif config.mode != "horizontal":
        yield "nodes: open needs horizontal mode, as the other modes need to know their nodes"
    elif config.round.wait_for is None:
        yield "nodes: open needs round.wait_for, the number of nodes that round 1 waits for"
    elif not config.learner and config.data.source != ON_NODES:
        yield (
            "nodes: open cannot split one data set among unknown nodes; "
            "use data.source: nodes, a learner, or a node count"
        )


def _selection_problems(config: Config) -> Iterator[str]:
    faults, roster = config.faults, frozenset(config.node_ids)
    named = {
        "faults.groups": [group.nodes or () for group in faults.groups],
        "faults.schedule": [entry.node for entry in faults.schedule],
        "faults.partitions": [cut.nodes for cut in faults.partitions],
        "fleet": [group.nodes or () for group in config.fleet],
    }
    for key, selections in named.items():
        for node in (node for nodes in selections for node in nodes if roster and node not in roster):
            yield f"{key}: '{node}' is not one of the nodes"
    for key, groups in (("faults.groups", faults.groups), ("fleet", config.fleet)):
        if sum(group.share or 0 for group in groups) > 1 + 1e-9:
            yield f"{key}: the shares add up to more than 1"
    layers = faults.layers
    if any(layer.downtime for layer in layers) and not faults.schedule and not any(layer.dropout for layer in layers):
        yield "faults.downtime has no effect without faults.dropout or faults.schedule"
