"""Finds the configured algorithm, and refuses what it cannot work with."""

from collections.abc import Iterator

from fednode.algorithms.allreduce import MOST_PEERS, AllReduce
from fednode.algorithms.base import Algorithm
from fednode.algorithms.exact_diffusion import ExactDiffusion
from fednode.algorithms.fedavgm import FedAvgM
from fednode.algorithms.fedbuff import FedAsync, FedBuff
from fednode.algorithms.fednova import FedNova
from fednode.algorithms.fedopt import FedAdam, FedYogi
from fednode.algorithms.fedprox import FedProx
from fednode.algorithms.gossip import AsyncGossip, Gossip
from fednode.algorithms.krum import Krum
from fednode.algorithms.median import Median
from fednode.algorithms.sampling import cohort_size
from fednode.algorithms.scaffold import Scaffold
from fednode.algorithms.trimmed_mean import TrimmedMean
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.usercode import blamed_on, load_function
from fednode.wire.layout import Layout


class FedAvg(Algorithm):
    modes = ("horizontal",)


class Average(Algorithm):
    modes = ("decentralized",)


BUILT_IN: dict[str, type[Algorithm]] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fedavgm": FedAvgM,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "scaffold": Scaffold,
    "fednova": FedNova,
    "fedbuff": FedBuff,
    "fedasync": FedAsync,
    "median": Median,
    "trimmed-mean": TrimmedMean,
    "krum": Krum,
    "average": Average,
    "exact-diffusion": ExactDiffusion,
    "gossip": Gossip,
    "async-gossip": AsyncGossip,
    "allreduce": AllReduce,
}


def build_algorithm(config: Config, supplied: type[Algorithm] | None = None) -> Algorithm:
    kind = config.algorithm.kind
    chosen = BUILT_IN.get(kind) or supplied or load_function("algorithm", kind)
    if not (isinstance(chosen, type) and issubclass(chosen, Algorithm)):
        raise UsageError(f"algorithm: {kind} must be a subclass of fednode.Algorithm")
    with blamed_on(f"algorithm: {chosen.__name__}"):
        algorithm = chosen(config)
    if problem := next(_problems(algorithm, config), None):
        raise UsageError(f"algorithm '{kind if kind in BUILT_IN else chosen.__name__}' {problem}")
    return algorithm


def _problems(algorithm: Algorithm, config: Config) -> Iterator[str]:
    exchange, peers, limits = algorithm.exchange, config.mode == "decentralized", config.round
    if config.mode not in algorithm.modes or (peers and algorithm.has_extra):
        yield f"does not run in {config.mode} mode; choose from " + ", ".join(
            kind for kind, other in BUILT_IN.items() if config.mode in other.modes
        )
    if config.learner and algorithm.overrides("adjust"):
        yield "corrects each local step, which a learner cannot do; give a torch module as `model` instead"
    if algorithm.needs_sgd and (config.train.optimizer != "sgd" or not config.train.lr):
        yield "reasons about SGD steps; use train.optimizer: sgd, with a learning rate above 0"
    if algorithm.robust and config.weighting != "uniform":
        yield "cannot trust example counts; use weighting: uniform"
    if config.privacy and (algorithm.needs_updates or algorithm.has_extra):
        yield "reads single updates, which privacy hides; use fedavg, fedprox, fedavgm, fedadam or fedyogi"
    changing_partners = peers and (exchange != "rounds" or config.topology.kind == "exponential")
    if not config.codec.exact and algorithm.has_extra:
        yield "needs its control variates to arrive exactly; use codec: lossless"
    if config.codec.kind == "topk" and isinstance(algorithm, FedAvgM):
        yield "swings ever wider when top-k holds updates back; use codec: quantized"
    if not config.codec.exact and changing_partners:
        yield "has no fixed partners here, so there is nothing to code differences against; use codec: lossless"
    if (
        changing_partners
        and exchange != "allreduce"
        and (config.weighting != "uniform" or limits.min_nodes > 1 or algorithm.robust)
    ):
        yield (
            "mixes with one partner at a time here, which rules out weighting: "
            "examples, round.min_nodes and robust rules"
        )
    if exchange == "allreduce" and (config.topology.kind != "ring" or len(config.node_ids) > MOST_PEERS):
        yield f"makes its own ring of at most {MOST_PEERS:,} peers; remove `topology`"
    if isinstance(algorithm, FedBuff):
        if limits.min_nodes > 1 or limits.over_select > 1:
            yield "ends a round when its buffer is full; remove round.min_nodes and round.over_select"
        if config.node_ids and algorithm.buffer(cohort_size(limits.fraction, len(config.node_ids))) > len(
            config.node_ids
        ):
            yield f"cannot fill its buffer from {len(config.node_ids)} nodes; make algorithm.buffer smaller"


def check_buffers(config: Config, layout: Layout) -> None:
    buffer = next((tensor.name for tensor in layout.spec.tensors if not tensor.trainable), None)
    if config.privacy and buffer:
        raise UsageError(
            f"privacy: the buffer '{buffer}' would be shared without noise. "
            "Use GroupNorm or LayerNorm, or list such tensors in model.frozen"
        )
