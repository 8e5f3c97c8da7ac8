"""Folders that release 0.1.0 wrote open, whole, and go on."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fednode

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize(("name", "start"), [("coordinated", fednode.run), ("peers", fednode.simulate)])
def test_a_stored_run_loads_and_resumes_to_the_unbroken_model(tmp_path, name, start):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    stored = fednode.load(folder)
    assert stored.predict((np.zeros((2, 16)), np.zeros(2))).shape == (2,)
    resumed = start(out=folder, resume=True, rounds=4)
    assert resumed.history[:2] == stored.history
    unbroken = start(folder / "config.yaml", out=tmp_path / "unbroken")
    for key, weights in unbroken.weights.items():
        np.testing.assert_allclose(resumed.weights[key], weights, atol=1e-4)


def test_a_stored_setting_that_is_now_refused_can_be_dropped(tmp_path):
    config = shutil.copytree(STORED / "coordinated", tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("over_select: 1.0", "over_select: 1.5"))
    assert fednode.load(config.parent).model
    with pytest.raises(fednode.UsageError, match="over_select has no effect"):
        fednode.run(out=config.parent, resume=True, rounds=3)
    assert fednode.run(out=config.parent, resume=True, rounds=3, round={"over_select": 1}).summary.rounds == 3
