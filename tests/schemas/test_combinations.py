import pytest

from fednode.errors import UsageError
from fednode.launch.plan import check_graph
from fednode.launch.request import settle
from fednode.runs.config_file import build_config
from fednode.supplied import Supplied

PEERS, LEARNER, PRIVATE = {"mode": "decentralized"}, {"learner": "mine.py:make"}, {"privacy": {"noise": 1}}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"topology": "full"}, "topology has no effect"),
        (LEARNER | {"train": {"lr": 1}}, "train has no effect with a learner"),
        (LEARNER | {"algorithm": "fedprox"}, "a learner cannot"),
        (LEARNER | {"faults": {"attack": "label-flip"}}, "labels"),
        (PEERS | {"round": {"fraction": 0.5}}, "round.fraction has no effect"),
        (PEERS | {"round": {"min_nodes": 4}}, "neighbours are only 3"),
        (PEERS | {"algorithm": "fedadam"}, "does not run in decentralized mode"),
        (PEERS | {"algorithm": "gossip", "codec": "quantized"}, "no fixed partners"),
        (PEERS | {"algorithm": "allreduce", "topology": "star"}, "its own ring"),
        (PEERS | {"nodes": 7, "topology": "torus"}, "torus"),
        (PEERS | {"nodes": 7, "topology": "random-regular"}, "must be even"),
        (PEERS | PRIVATE, "horizontal"),
        ({"nodes": "open"}, "wait_for"),
        ({"nodes": ["a", "A"]}, "twice"),
        ({"nodes": ["a/b"]}, "cannot be a name"),
        ({"nodes": ["all"]}, "reserved"),
        ({"name": "a+b"}, "cannot be a name"),
        ({"rounds": True}, "needs a number"),
        ({"round": {"min_nodes": 11}}, "only 10 nodes"),
        ({"faults": {"schedule": [{"node": 10, "rounds": 1}]}}, "'10' is not one of the nodes"),
        ({"fleet": [{"share": 0.7}, {"share": 0.7}]}, "more than 1"),
        ({"fleet": {"link": "wlan"}}, "unknown preset"),
        ({"codec": {"kind": "lossless", "step": 2}}, "no effect with kind"),
        ({"algorithm": "scaffold", "codec": "topk"}, "exactly"),
        ({"algorithm": "scaffold", "train": {"optimizer": "adam"}}, "SGD"),
        ({"algorithm": "median", "weighting": "examples"}, "cannot trust"),
        ({"algorithm": {"kind": "fedbuff", "buffer": 11}}, "cannot fill"),
        (PRIVATE | {"algorithm": "krum"}, "privacy hides"),
        (PRIVATE | {"weighting": "examples"}, "uniform"),
        (PRIVATE | {"round": {"min_nodes": 2}}, "no effect with privacy"),
        ({"privacy": {"noise": 1, "repeatable": True}}, "simulate"),
        ({"privacy": {"noise": 1, "epsilon": 1}}, "either"),
    ],
)
def test_what_cannot_work_is_refused_at_start_with_the_reason(settings, reason):
    with pytest.raises(UsageError, match=reason):
        check_graph(settle(build_config([settings]), Supplied()))
