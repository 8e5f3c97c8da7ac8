import numpy as np
import pytest

from fednode.data.partition import deal
from fednode.errors import UsageError
from fednode.schemas.data import Partition

KINDS = ["iid", "sorted", "shards", "dirichlet", "labels", "quantity"]
LABELS = np.random.default_rng(0).permutation(np.arange(60_000) % 10)


def counts(nodes, labels=LABELS, **partition):
    order, sizes = deal(Partition(**partition), labels, nodes, np.random.default_rng(1))
    assert np.array_equal(np.sort(order), np.arange(len(labels)))
    return np.array([np.bincount(part, minlength=10) for part in np.split(labels[order], np.cumsum(sizes)[:-1])])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("nodes", [7, 1000])
def test_every_example_goes_to_one_node_and_none_is_empty(kind, nodes):
    assert counts(nodes, kind=kind).sum(axis=1).min() >= 10


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_decides_the_split(load, kind):
    first, again, other = (load("digits", partition=kind, top={"nodes": 5, "seed": seed}) for seed in (1, 1, 2))
    assert np.array_equal(first.train.x, again.train.x)
    assert not np.array_equal(first.train.x, other.train.x)


@pytest.mark.parametrize("kind", KINDS)
def test_a_process_holds_only_its_nodes_and_gets_the_same_values(load, kind):
    keys = {"partition": kind, "normalize": True, "top": {"nodes": 5, "model": {"local": "head"}}}
    everyone, one = load("digits", **keys), load("digits", ["3"], **keys)
    assert list(one.rows) == ["3"]
    assert np.array_equal(one.train.x, everyone.train.x[everyone.rows["3"]])
    assert np.array_equal(one.held_out.x, everyone.held_out.x[everyone.held_out_rows["3"]])


def test_sorted_cuts_equal_slices_in_label_order():
    assert np.array_equal(counts(10, kind="sorted"), np.eye(10) * 6000)


def test_shards_give_a_node_at_most_that_many_classes():
    assert (counts(100, kind="shards") > 0).sum(axis=1).max() == 2


@pytest.mark.parametrize("per_node", [1, 3, 7, 10])
def test_labels_give_each_node_exactly_that_many_classes(per_node):
    assert set((counts(13, kind="labels", per_node=per_node) > 0).sum(axis=1)) == {per_node}


@pytest.mark.parametrize("nodes", [10, 1000])
def test_a_smaller_alpha_gives_more_skew(nodes):
    tables = [counts(nodes, kind="dirichlet", alpha=alpha) for alpha in (0.001, 0.5, 100)]
    purity = [(table.max(axis=1) / table.sum(axis=1)).mean() for table in tables]
    assert purity[0] > 0.85 > purity[1] > 0.2 > purity[2]


def test_dirichlet_skips_a_node_that_has_its_share():
    table = counts(10, kind="dirichlet")
    before = np.cumsum(table, axis=1) - table
    assert (before >= 6000).any()
    assert not table[before >= 6000].any()


@pytest.mark.parametrize(
    ("nodes", "partition", "reason"),
    [
        (101, {"kind": "iid"}, "100 training examples cannot be split over 101 nodes"),
        (60, {"kind": "shards"}, "cannot make 2 shards"),
        (4, {"kind": "labels", "per_node": 11}, "only 10 classes"),
        (4, {"kind": "labels"}, "cannot hold all 10 classes"),
        (90, {"kind": "labels"}, "cannot be shared by 18 nodes"),
    ],
)
def test_an_impossible_split_is_refused_with_the_reason(nodes, partition, reason):
    with pytest.raises(UsageError, match=reason):
        counts(nodes, np.arange(100) % 10, **partition)


def test_samples_per_node_takes_a_part_or_is_refused(load):
    assert [len(rows) for rows in load("digits", samples_per_node=30).rows.values()] == [30, 30]
    with pytest.raises(UsageError, match="need 2,000 training examples, but digits has 1,438"):
        load("digits", samples_per_node=1000)


def test_personal_tensors_are_scored_on_the_nodes_own_label_mix(load):
    data = load("digits", partition="labels", top={"nodes": 5, "model": {"local": "head"}})
    for node, rows in data.rows.items():
        assert set(data.held_out.y[data.held_out_rows[node]]) == set(data.train.y[rows])
    assert load("digits").held_out is None


ROWS = (np.arange(10.0)[:, None], np.arange(10) % 2)


@pytest.mark.parametrize(
    ("name", "content"),
    [("p.json", '{"a": [4, 0, 1], "b": [9]}'), ("p.csv", "row,node\n0,a\n9,b\n1,a\n4,A\n")],
)
def test_a_partition_file_decides_the_nodes_and_their_rows(load, write, name, content):
    data = load(ROWS, test=ROWS, partition={"kind": "file", "path": str(write(name, content))})
    assert {node: data.train.x[rows, 0].tolist() for node, rows in data.rows.items()} == {"a": [0, 1, 4], "b": [9]}


@pytest.mark.parametrize(
    ("content", "reason"),
    [("[[0, 1], [1]]", "row 1 is listed for '0' and again for '1'"), ("[[10]]", "rows 0 to 9"), ("[[]]", "at least")],
)
def test_a_wrong_partition_file_is_refused(load, write, content, reason):
    with pytest.raises(UsageError, match=reason):
        load(ROWS, partition={"kind": "file", "path": str(write("p.json", content))})
