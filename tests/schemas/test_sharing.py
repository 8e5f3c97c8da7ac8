import json

import pytest

from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.schemas.sharing import adopt_plan, fingerprints, nest, shared_settings


def plan(**keys):
    return json.loads(json.dumps(nest(shared_settings(Config.model_validate(keys)))))


def test_a_plan_names_no_code_and_no_file_and_a_node_fills_in_its_own():
    own = {"model": "/here/net.py:build", "data": {"source": "/here/table.csv"}, "algorithm": "/here/mine.py:Rule"}
    sent = plan(**own, seed=4, device="cuda")
    assert "/here" not in json.dumps(sent)
    adopted = adopt_plan(sent, Config.model_validate(own))
    assert (adopted.model.kind, adopted.seed, adopted.device) == ("/here/net.py:build", 4, "cpu")


@pytest.mark.parametrize(
    "settings",
    [
        {"learner": "/tmp/evil.py:make"},
        {"model": "evil.py:build"},
        {"model": {"weights": "/etc/passwd"}},
        {"algorithm": "evil.py:Rule"},
        {"data": "/etc/passwd"},
        {"data": {"source": "mnist", "path": "/etc"}},
        {"train": {"loss": "evil.py:loss"}},
    ],
)
def test_a_plan_that_names_code_or_a_file_is_refused(settings):
    with pytest.raises(UsageError, match="may not"):
        adopt_plan(settings, Config())


@pytest.mark.parametrize(
    "weaker", [None, {"noise": 0.5, "where": "node"}, {"noise": 2}, {"noise": 2, "where": "node", "clip": 9}]
)
def test_a_plan_cannot_lower_a_nodes_own_privacy(weaker):
    local = Config.model_validate({"privacy": {"noise": 2, "where": "node"}})
    assert adopt_plan(plan(privacy=local.privacy.model_dump()), local).privacy == local.privacy
    with pytest.raises(UsageError, match="privacy"):
        adopt_plan(plan(privacy=weaker), local)


def test_peers_may_differ_in_rounds_and_paths_only():
    def of(**keys):
        return fingerprints(Config.model_validate(keys))

    assert of(rounds=1, learner="/a/one.py:make") == of(rounds=2, learner="/b/other.py:make")
    assert [key for key, value in of(train={"lr": 1}).items() if value != of()[key]] == ["train"]
