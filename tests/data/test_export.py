import csv

import numpy as np
import pandas as pd
import pytest

from fednode.data.export import Split
from fednode.data.load import agree, load_data, summarise
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.supplied import Supplied

FRAME = pd.DataFrame(
    {
        "id": range(200),
        "=size": np.random.default_rng(0).normal(size=200),
        "note": ["=1+1", "-x", "a, b", "@c"] * 50,
        "zone": pd.Categorical([1, 2] * 100),
        "label": ["+ve", "-ve", "none", "+ve", "-ve"] * 40,
    }
)


def in_order(x, y):
    table = np.column_stack([x.reshape(len(x), -1), y])
    return table[np.lexsort(table.T)]


def on_devices(written):
    config = Config(**written.settings)
    devices = {node: Supplied(device_data=path) for node, path in written.nodes.items()}
    description = agree(config, {node: summarise(config, supplied, node) for node, supplied in devices.items()})
    return {node: load_data(config, supplied, [node], description) for node, supplied in devices.items()}


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ("digits", {"partition": {"kind": "labels", "per_node": 5}}),
        (FRAME, {"ignore": "id", "partition": "dirichlet"}),
        ([FRAME[:90], FRAME[90:]], {"ignore": "id"}),
        (FRAME, {"ignore": "id", "window": 4, "partition": {"kind": "column", "name": "zone"}}),
    ],
)
def test_written_files_give_each_device_its_share(configure, load, tmp_path, source, keys):
    written = Split(*configure(source, **keys)).write(tmp_path)
    whole = load(source, **keys)
    for node, device in on_devices(written).items():
        assert device.description.classes == whole.description.classes
        expected = in_order(*whole.train.take(whole.rows[node]))
        assert np.allclose(in_order(device.train.x, device.train.y), expected, atol=1e-5)
        if written.test:
            assert np.allclose(device.test.x, whole.test.x, atol=1e-5)


def test_text_is_written_so_that_a_spreadsheet_keeps_it_text(configure, tmp_path):
    written = Split(*configure(FRAME, ignore="id")).write(tmp_path)
    header, *rows = csv.reader(written.test.read_text("utf-8-sig").splitlines())
    assert header == ["'=size", "note", "zone", "label"]
    assert {row[1] for row in rows} == {"'=1+1", "'-x", "a, b", "'@c"}
    assert min(float(row[0]) for row in rows) < 0
    with pytest.raises(UsageError, match="not an empty folder"):
        Split(*configure(FRAME, ignore="id")).write(tmp_path)


def test_label_counts_are_those_of_the_run(configure, load):
    table = Split(*configure("digits", partition="dirichlet")).label_counts()
    data = load("digits", partition="dirichlet")
    assert (table.nodes, table.labels) == (("0", "1"), tuple("0123456789"))
    assert table.counts.tolist() == [np.bincount(data.train.y[r], minlength=10).tolist() for r in data.rows.values()]


def test_regression_targets_are_counted_by_range(configure):
    frame = pd.DataFrame({"a": np.sin(range(100)), "target": np.arange(100) + 0.5})
    table = Split(*configure(frame, partition="sorted", holdout=0)).label_counts()
    assert table.labels[0] == "0.5 to 20.3"
    assert table.counts.tolist() == [[20, 20, 10, 0, 0], [0, 0, 10, 20, 20]]
