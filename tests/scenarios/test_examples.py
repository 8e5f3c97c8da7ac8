"""Each example runs as its comments say, and learns."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_a_script(tmp_path, name):
    done = python(tmp_path, "-X", "importtime", EXAMPLES / name)
    assert float(done.stdout.split()[-1]) > 0.9
    assert "torch" not in done.stderr or name != "numpy_learner.py"


def test_sensor_files_on_devices_give_the_model_that_a_simulation_of_their_folder_does(lab):
    shutil.copytree(EXAMPLES / "sensors", lab.folder, dirs_exist_ok=True)
    python(lab.folder, "make_readings.py")
    url = lab.broker().url
    leader = lab.coordinator("federation.yaml", url)
    for motor in ("press", "pump", "saw"):
        lab.start("join", "--broker", url, "--node", motor, "--data", f"readings/{motor}.csv")
    simulated = lab.run(
        "simulate", "federation.yaml", "--set", "data.source=readings", "--set", "engine=sequential", out="simulated"
    )
    assert leader.wait().summary["accuracy"] > 0.8
    assert leader.sha == simulated.sha
    assert leader.summary["accuracy_std"] is not None
