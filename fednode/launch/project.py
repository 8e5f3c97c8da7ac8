"""Writes a starter project."""

from pathlib import Path

from fednode.errors import UsageError
from fednode.seeds import generator

STARTER = Path(__file__).parent.parent / "starter"
_STATES = {"idle": (22, 0.2, 0.4), "running": (41, 1.1, 3.2), "worn": (47, 1.9, 3.6)}


def _sample_table() -> str:
    """Made-up readings of a motor."""
    random = generator(0, "starter")
    lines = ["temperature,vibration,current,state"]
    for state in random.choice(list(_STATES), 600):
        readings = abs(random.normal(_STATES[state], (4, 0.3, 0.4)))
        lines.append(",".join([*(f"{reading:.2f}" for reading in readings), state]))
    return "\n".join(lines) + "\n"


def write_project(folder: Path) -> list[Path]:
    files = {folder / name: (STARTER / name).read_text() for name in ("federation.yaml", "model.py")}
    files[folder / "data.csv"] = _sample_table()
    if taken := next((path for path in files if path.exists()), None):
        raise UsageError(f"{taken} exists already; name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    return list(files)
