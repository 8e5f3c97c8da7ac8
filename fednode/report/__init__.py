"""Shows runs: as figures, as a report and as a live page."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from fednode.report.extra import require

if TYPE_CHECKING:
    from fednode.report.figures.figure import Figure


def plot(paths: str | Path | Iterable[str | Path], figure: str = "accuracy") -> "Figure":
    """A figure of one run's folder, or of several overlaid. It shows itself in a notebook."""
    require("Plotting", "vl_convert")
    from fednode.report.figures.catalogue import find_figure
    from fednode.report.folders import read_stories

    folders = [paths] if isinstance(paths, str | Path) else paths
    return find_figure(read_stories([Path(folder) for folder in folders]), figure)
