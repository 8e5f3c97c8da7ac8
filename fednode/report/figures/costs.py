"""The figures that break each round down: who took part, what was sent, and where the time went."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fednode.report.attendance import MARK_COLOURS, MARK_NAMES, Mark
from fednode.report.figures.encoding import PALETTE, colours, count_axis, layer, number, rounds_along, word
from fednode.report.figures.figure import Figure, Spec
from fednode.report.figures.thinning import bunch, rounded
from fednode.report.rounds import RAW_BYTES
from fednode.report.story import Story
from fednode.runs.tally import VIRTUAL

MOST_BARS = 100
Amounts = Sequence[tuple[float, Sequence[float]]]
"""Each round, with an amount for each part."""


def participation(story: Story) -> Figure | None:
    marks, nodes = story.attendance.marks, len(story.attendance.nodes)
    amounts = [
        (round_, np.bincount(marks.matrix([round_], nodes)[0], minlength=len(Mark))[Mark.FINISHED :].tolist())
        for round_ in marks.rounds
    ]
    parts, palette = MARK_NAMES[Mark.FINISHED :], MARK_COLOURS[Mark.FINISHED :]
    axis = count_axis("Nodes", tickMinStep=1)
    return _stacked("participation", "Participation", "", amounts, parts, palette, axis)


def traffic(story: Story) -> Figure | None:
    amounts = [(row["round"], (row.get("bytes_up", 0), row.get("bytes_down", 0))) for row in story.rows()]
    axis = count_axis("Bytes")
    return _stacked("traffic", "Traffic", "", amounts, ("up", "down"), (PALETTE[0], PALETTE[5]), axis)


def compression(story: Story) -> Figure | None:
    amounts = [
        (round_, (sent, max(0, row[RAW_BYTES] - sent)))
        for row in story.rows()
        if RAW_BYTES in row and (count := story.updates[round_ := int(row["round"])])
        for sent in [story.update_bytes[round_] / count]
    ]
    axis = count_axis("Bytes in an update")
    parts = ("sent", "saved by the codec")
    return _stacked("compression", "Compression", "", amounts, parts, (PALETTE[0], "#cfd5dd"), axis)


def round_time(story: Story) -> Figure | None:
    clock, nodes = story.clock(), len(story.attendance.nodes)
    amounts = []
    for row in story.rows():
        round_, whole = int(row["round"]), row.get(clock, 0)
        seconds = story.train_seconds.matrix([round_], nodes)[0]
        seconds = np.sort(seconds[np.isfinite(seconds)])
        median, slowest = (seconds[len(seconds) // 2], seconds[-1]) if len(seconds) else (0, 0)
        answered = whole - np.clip(np.nan_to_num(story.combining.get(round_, 0)), 0, whole)
        moments = [0, *np.clip([median, slowest], 0, answered), answered, whole]
        amounts.append((round_, np.diff(moments).tolist()))
    parts: tuple[str, ...] = ("training", "slower nodes", "transfer, waiting", "combining, scoring")
    if story.decentralized:
        parts = (*parts[:2], "exchange, mixing")
    axis = {"title": "Virtual seconds" if clock == VIRTUAL else "Seconds"}
    note = "Training is the median node's time, and slower nodes is the slowest one's time beyond that."
    palette = (PALETTE[0], PALETTE[5], PALETTE[1], PALETTE[2])
    return _stacked("time", "Where the time went", note, amounts, parts, palette, axis)


def _stacked(
    name: str, title: str, note: str, amounts: Amounts, parts: Sequence[str], palette: Sequence[str], axis: Spec
) -> Figure | None:
    half = 0.4 if len(amounts) <= 40 else 0.5 + len(amounts) / 1000  # Thin bars overlap, or seams would show.
    bars = []
    for rounds in bunch(amounts, MOST_BARS):
        first, last, low = int(rounds[0][0]), int(rounds[-1][0]), 0.0
        span = {"from": first - half, "to": last + half, "round": f"{first}" if first == last else f"{first} to {last}"}
        for index, part in enumerate(parts):
            if amount := fmean(values[index] for _, values in rounds):
                bars.append(span | {"part": part, "amount": rounded(amount), "low": low, "high": rounded(low + amount)})
                low = rounded(low + amount)
    if not bars:
        return None
    if len(amounts) > MOST_BARS:
        note = f"{note} Each bar is the mean of {-(-len(amounts) // MOST_BARS)} rounds.".strip()
    encoding = {
        "x": rounds_along("from"),
        "x2": {"field": "to"},
        "y": number("low", axis=axis, scale={"zero": True}),
        "y2": {"field": "high"},
        "color": colours("part", parts, palette),
        "tooltip": [word("round"), word("part"), number("amount", format=",.4~r")],
    }
    return Figure(name, title, note, [layer("bars", "rect", encoding)], {"bars": bars})
