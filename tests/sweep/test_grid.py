import pytest

from fednode.errors import UsageError
from fednode.sweep.grid import parse_axis, plan_sweep


def test_commas_inside_brackets_and_quotes_do_not_part_values():
    assert parse_axis("model.hidden=[32],[64, 64]") == ("model.hidden", ["[32]", "[64, 64]"])
    assert parse_axis("a=iid, {kind: shards, per_node: 2},'x,y'")[1] == ["iid", "{kind: shards, per_node: 2}", "'x,y'"]
    assert parse_axis("model=net.py:small,net.py:large")[1] == ["net.py:small", "net.py:large"]


def test_every_combination_gets_each_seed_and_a_folder_of_its_own(tmp_path):
    over = ["model.hidden=[8],[8, 8]", "data.source=../a/b.csv,../A/b.csv"]
    _, trials = plan_sweep(None, ["seed=5"], over, 2, tmp_path)
    assert [trial.config.seed for trial in trials] == [5] * 4 + [6] * 4
    assert len({trial.path.name.lower() for trial in trials}) == 8
    assert {trial.path.parent for trial in trials} == {tmp_path}
    assert {trial.path for trial in plan_sweep(None, ["seed=5"], over[::-1], 2, tmp_path)[1]} == {
        trial.path for trial in trials
    }


@pytest.mark.parametrize(
    ("overrides", "over", "seeds", "message"),
    [
        ([], [], 1, "nothing to sweep over"),
        ([], ["train.lr"], 1, "give it as key=a,b"),
        ([], ["train.lr=[1"], 1, "give it as key=a,b"),
        ([], ["train.rl=1,2"], 1, "unknown key 'rl'"),
        ([], ["faults.dropout=0,2"], 1, "with faults.dropout=2"),
        ([], ["topology=full,star"], 1, "horizontal mode"),
        ([], ["train.lr=0.1,0.10"], 1, "the same settings"),
        ([], ["rounds=1", "rounds=2"], 1, "given twice"),
        ([], ["seed=1,2"], 2, "both choose the seeds"),
        (["rounds=3"], ["rounds=1,2"], 1, "no effect"),
        ([], ["rounds=1,2"], 10**9, "the limit is 10,000"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, overrides, over, seeds, message):
    with pytest.raises(UsageError, match=message):
        plan_sweep(None, overrides, over, seeds, tmp_path)
