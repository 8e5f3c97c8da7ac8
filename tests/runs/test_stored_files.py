import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from fednode.errors import UsageError
from fednode.roles.host import Checkpoint
from fednode.runs.checkpoints import load_checkpoints, save_checkpoints
from fednode.runs.journal import read_records
from fednode.runs.metrics_file import MetricsFile
from fednode.wire.layout import dtype_named


def test_a_checkpoint_gives_back_values_and_arrays_of_every_shape(tmp_path):
    arrays = [
        np.array(3),
        np.zeros((0, 2)),
        np.arange(6).reshape(2, 3).T,
        np.ones(2, dtype_named("bfloat16")),
        np.array([True]),
    ]
    save_checkpoints(
        tmp_path / "a.safetensors", {"a": Checkpoint(3, {"arrays": arrays, "plain": {"n": [1, None, "é"]}})}
    )
    loaded = load_checkpoints(tmp_path)["a"]
    assert (loaded.round, loaded.tree["plain"]) == (3, {"n": [1, None, "é"]})
    for found, array in zip(loaded.tree["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)


def test_a_checkpoint_is_checked_before_its_index_is_believed(tmp_path):
    file = tmp_path / "a.safetensors"
    save_checkpoints(file, {"a": Checkpoint(1, {"weights": np.ones(3)})})
    file.write_bytes(file.read_bytes().replace(b"float64", b",loat64"))  # NumPy parses such a name as Python.
    with pytest.raises(UsageError, match="its checksum is wrong"):
        load_checkpoints(tmp_path)


def test_a_damaged_or_newer_checkpoint_is_named(tmp_path):
    path = tmp_path / "a.safetensors"
    save_checkpoints(path, {"a": Checkpoint(1, {"w": np.ones(100)})})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UsageError, match=r"a\.safetensors is damaged"):
        load_checkpoints(tmp_path)
    save_file({"index": np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8)}, path)
    with pytest.raises(UsageError, match="upgrade fednode"):
        load_checkpoints(tmp_path)


def test_a_last_line_that_a_crash_cut_short_is_passed_over(tmp_path):
    line = '{"event": "began", "by": "0", "round": 0}\n'
    (path := tmp_path / "events.jsonl").write_text(line + line[:9])
    assert len(list(read_records(path))) == 1
    path.write_text(line[:9] + "\n" + line)
    with pytest.raises(UsageError, match="line 1"):
        list(read_records(path))


def test_a_new_metric_gets_a_column_and_its_name_stays_text(tmp_path):
    file = MetricsFile(tmp_path / "metrics.csv", [{"round": 1}], simulated=False)
    file.append({"round": 2, "=cmd()": 0.5})
    header, first, second = (tmp_path / "metrics.csv").read_text().splitlines()
    assert header.endswith(",bytes_down,'=cmd()")
    assert (first, second) == ("1" + "," * 10, "2" + "," * 10 + "0.5")
