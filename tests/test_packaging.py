import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_is_pure_and_runs_outside_the_checkout(lab):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", lab.folder, ROOT], check=True
    )
    (wheel,) = lab.folder.glob("fednode-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(lab.folder)
        names = set(archive.namelist())
    sources = {path for path in ROOT.glob("fednode/**/*") if path.is_file() and path.suffix != ".pyc"}
    assert {name for name in names if ".dist-info" not in name} == {str(path.relative_to(ROOT)) for path in sources}
    # `python -m` looks in the working folder first, so it is the unpacked wheel that runs.
    assert lab.run("run", "--set", "rounds=2", out="out").summary["transport"] == "mqtt"


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fednode", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "torch", "paho"}
