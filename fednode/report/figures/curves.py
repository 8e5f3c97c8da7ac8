"""A score against rounds, time or bytes, with a line for each group of runs."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from fednode.report.figures.encoding import Measure, colours, count_axis, layer, number, rounds_along, word
from fednode.report.figures.figure import Figure, Points
from fednode.report.figures.thinning import rounded, thin
from fednode.report.groups import Group
from fednode.report.rounds import DISTANCE, EPSILON, RAW_BYTES, UNMIXED
from fednode.report.story import Story
from fednode.runs.tally import COLUMNS, VIRTUAL

AXES = ("round", "time", "bytes")
MOST_POINTS, MOST_POINTS_IN_ALL = 250, 5000
_KNOWN = {
    "accuracy": ("accuracy", "Accuracy"),
    "loss": ("loss", "Test loss"),
    "train_loss": ("train-loss", "Training loss"),
    UNMIXED: ("unmixed-accuracy", "Accuracy before mixing"),
    DISTANCE: ("distance", "Distance between neighbours"),
    EPSILON: ("privacy", "Privacy budget (ε)"),
}


def list_curves(groups: Sequence[Group]) -> Iterator[tuple[str, str, str]]:
    """The name, column and axis of each curve that these runs have."""
    columns: dict[str, None] = {}
    for story in (story for group in groups for story in group.stories):
        story.rows()
        columns |= story.rounds.columns
    for column, (name, _) in _KNOWN.items():
        for axis in AXES if column in ("accuracy", "loss") else AXES[:1]:
            if column in columns:
                yield (name if axis == "round" else f"{name}-{axis}"), column, axis
    others = [column for column in columns if column not in (*_KNOWN, *COLUMNS, VIRTUAL, RAW_BYTES)]
    for place, column in enumerate(others, 1):
        # The name becomes a file's.
        yield f"metric-{column if re.fullmatch('[a-z][a-z0-9_]*', column) else place}", column, "round"


def curve(groups: Sequence[Group], name: str, column: str, axis: str) -> Figure | None:
    most = max(20, min(MOST_POINTS, MOST_POINTS_IN_ALL // len(groups)))
    points = [point for group in groups for point in _points(group, column, axis, most)]
    if not any(point["x"] for point in points):
        return None
    title = _KNOWN[column][1] if column in _KNOWN else column
    virtual = {story.clock() == VIRTUAL for group in groups for story in group.stories}
    clock = "Time" if True not in virtual else "Virtual time" if False not in virtual else "Real or virtual time"
    x = {
        "round": rounds_along("x"),
        "time": number("x", axis={"title": f"{clock} (s)", "tickCount": 6}),
        "bytes": number("x", axis=count_axis("Bytes up and down", tickCount=6)),
    }[axis]
    measure = Measure(title, percent=column in ("accuracy", UNMIXED), from_zero=column in (EPSILON, DISTANCE))
    base = {"x": x, "color": colours("run", [group.label for group in groups], lines=True)}
    layers = [
        layer("points", "area", base | {"y": measure.along("low"), "y2": {"field": "high"}}, fillOpacity=0.16),
        layer("points", "line", base | {"y": measure.along("y")}, strokeWidth=1.8, strokeJoin="round"),
        measure.dots("points", base, [word("run")] * (len(groups) > 1), visible=len(points) <= 30 * len(groups)),
    ]
    over = "seeds" if any(len(group.stories) > 1 for group in groups) else "nodes"
    banded = any(point["low"] != point["high"] for point in points)
    note = f"The mean, and one standard deviation over {over}." if banded else ""
    if over == "seeds":
        alone = {group.label for group in groups if len(group.stories) == 1}
        points = [
            point | {"low": point["y"], "high": point["y"]} if point["run"] in alone else point for point in points
        ]
    return Figure(name, title, note, layers, {"points": points})


def _series(story: Story, column: str, axis: str) -> dict[float, tuple[float, float, float]]:
    """By round: the place on the axis, the score, and its spread over nodes."""
    rows = [] if axis == "bytes" and story.baseline else story.rows()
    spent = (story.clock(),) if axis == "time" else ("bytes_up", "bytes_down")
    totals = accumulate(sum(row.get(name, 0) for name in spent) for row in rows)
    return {
        row["round"]: (
            row["round"] if axis == "round" else total,
            row[column],
            row.get("accuracy_std", 0) if column == "accuracy" else 0,
        )
        for row, total in zip(rows, totals, strict=True)
        if column in row
    }


def _points(group: Group, column: str, axis: str, most: int) -> Points:
    runs = [series for story in group.stories if (series := _series(story, column, axis))]
    # A mean over only the runs that lasted would jump where each of the others stops.
    rounds = thin([round_ for round_ in runs[0] if all(round_ in run for run in runs)], most) if runs else []
    if not rounds:
        return []
    values = np.array([[run[round_] for round_ in rounds] for run in runs])
    xs, ys, spreads = values.mean(axis=0).T
    if len(runs) > 1:
        spreads = values[:, :, 1].std(axis=0, ddof=1)
    floor, ceiling = (0, 1) if column == "accuracy" else (-np.inf, np.inf)
    return [
        {"run": group.label, "round": round_, "x": x, "y": rounded(y)}
        | {"low": rounded(max(y - spread, min(y, floor))), "high": rounded(min(y + spread, max(y, ceiling)))}
        for round_, x, y, spread in zip(rounds, xs.tolist(), ys.tolist(), spreads.tolist(), strict=True)
    ]
