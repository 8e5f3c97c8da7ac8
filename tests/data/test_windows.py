import numpy as np
import pandas as pd
import pytest

from fednode.data import encoding
from fednode.data.load import read_for_model
from fednode.errors import UsageError

SERIES = pd.DataFrame({"step": np.arange(1000.0), "label": np.arange(1000) // 7 % 3})
KEYS = {"window": {"length": 10, "stride": 3}, "numeric": "step", "normalize": False}


def steps(examples):
    return examples.take(np.arange(len(examples)))[0][:, :, 0].astype(int)


@pytest.mark.parametrize("by", ["last", "random"])
def test_no_held_out_row_is_in_a_training_window(load, by):
    data = load(SERIES, holdout={"by": by}, **KEYS)
    train, test = steps(data.train), steps(data.test)
    assert data.description.input_shape == (10, 1)
    assert not set(train.ravel()) & set(test.ravel())
    assert (np.diff(train) == 1).all()
    assert np.array_equal(data.train.y, SERIES.label[train[:, -1]])
    assert len(train) > 3 * len(test) > 100


def test_windows_start_a_stride_apart(load):
    data = load(SERIES, holdout={"by": "last"}, **KEYS)
    assert sorted(steps(data.train)[:, 0]) == list(range(0, 791, 3))


def test_no_window_spans_two_sites_or_a_dropped_row(load):
    frame = SERIES.assign(site=["a", "b"] * 500, step=SERIES.step.where(SERIES.step != 500))
    data = load(frame, partition={"kind": "column", "name": "site"}, missing="drop", **KEYS)
    for examples in (data.train, data.test, read_for_model(data.description, frame, False).examples):
        assert (np.diff(steps(examples)) == 2).all()


def test_windows_too_large_to_store_are_cut_on_demand(load, monkeypatch):
    stored = load([SERIES, SERIES[300:]], **KEYS).train
    monkeypatch.setattr(encoding, "MAX_WINDOW_BYTES", 0)
    lazy = load([SERIES, SERIES[300:]], **KEYS).train
    rows = np.random.default_rng(0).permutation(len(stored))
    assert not hasattr(lazy, "x")
    assert all(map(np.array_equal, lazy.take(rows), stored.take(rows)))


def test_a_series_too_short_for_a_window_is_refused(load):
    with pytest.raises(UsageError, match=r"held-out part .* no whole window"):
        load(SERIES[:30], **KEYS)
