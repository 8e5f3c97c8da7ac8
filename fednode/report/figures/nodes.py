"""The figures that show nodes one by one: their curves, and their labels."""

import numpy as np

from fednode.report.figures.encoding import PALETTE, Measure, colours, count_axis, layer, number, rounds_along, word
from fednode.report.figures.figure import Figure, Spec
from fednode.report.figures.thinning import rounded, thin
from fednode.report.story import Story

MOST_NAMED_LINES, MOST_LINES, MOST_POINTS = 10, 24, 100
MOST_BARS, MOST_CLASSES = 100, 20


def node_curves(story: Story) -> Figure | None:
    scored = bool(story.accuracies.rounds)
    sheet, what = (story.accuracies, "Accuracy") if scored else (story.train_losses, "Training loss")
    nodes, rounds = list(story.attendance.nodes), np.array(thin(sheet.rounds, MOST_POINTS), int)
    values = sheet.matrix(rounds.tolist(), len(nodes))
    known = np.isfinite(values)
    if not known.any():
        return None
    places = np.flatnonzero(known.any(axis=0)).tolist()
    lines = [
        {"node": nodes[place], "round": int(rounds[index]), "y": rounded(values[index, place])}
        for place in thin(places, MOST_LINES)
        for index in np.flatnonzero(known[:, place])
    ]
    measure, title, x = Measure(what, percent=scored), f"{what} by node", rounds_along()
    each: Spec = {"x": x, "y": measure.along("y")}
    if len(nodes) <= MOST_NAMED_LINES:
        each["color"] = colours("node", nodes, lines=True)
        dots = measure.dots("lines", each, [word("node")], visible=len(rounds) <= 30)
        layers = [layer("lines", "line", each, strokeWidth=1.5), dots]
        return Figure("nodes", title, "", layers, {"lines": lines})
    spread = [
        {"round": round_} | dict(zip(("min", "low", "median", "high", "max"), map(rounded, levels), strict=True))
        for round_, row, filled in zip(rounds.tolist(), values, known, strict=True)
        if filled.any()
        for levels in [np.sort(row[filled])[np.rint((filled.sum() - 1) * np.array([0, 0.1, 0.5, 0.9, 1])).astype(int)]]
    ]
    blue, each = PALETTE[0], each | {"detail": word("node"), "tooltip": [word("node")]}
    layers = [
        layer(
            "spread", "area", {"x": x, "y": measure.along("min"), "y2": {"field": "max"}}, color=blue, fillOpacity=0.1
        ),
        layer(
            "spread", "area", {"x": x, "y": measure.along("low"), "y2": {"field": "high"}}, color=blue, fillOpacity=0.2
        ),
        layer("lines", "line", each, color="#39424e", strokeWidth=0.6, strokeOpacity=0.3),
        layer("spread", "line", {"x": x, "y": measure.along("median")}, color=blue, strokeWidth=2.2),
    ]
    some = f"{MOST_LINES} of the {len(places):,} nodes" if len(places) > MOST_LINES else "the nodes"
    note = f"The median, the middle 80% and the whole range. Thin lines are {some}."
    return Figure("nodes", title, note, layers, {"lines": lines, "spread": spread})


def labels(story: Story) -> Figure | None:
    classes = story.classes
    held = {node: counts for node, counts in story.labels.items() if len(counts) == len(classes)}
    if not held or not classes:
        return None
    nodes = [node for node in story.attendance.nodes if node in held]
    note = ""
    if len(nodes) > MOST_BARS:
        nodes.sort(key=lambda node: (held[node].index(max(held[node])), -max(held[node])))
        note = f"{MOST_BARS} of the {len(nodes):,} nodes, in order of their commonest label."
        nodes = list(thin(nodes, MOST_BARS))
    counts = np.array([held[node] for node in nodes])
    if len(classes) > MOST_CLASSES:
        rare = np.argsort(-counts.sum(axis=0), kind="stable")[MOST_CLASSES - 1 :]
        counts = np.column_stack([np.delete(counts, rare, axis=1), counts[:, rare].sum(axis=1)])
        classes = [*(name for index, name in enumerate(classes) if index not in rare), f"{len(rare)} others"]
    bars = [
        {"node": node, "label": label, "order": order, "examples": count}
        for node, row in zip(nodes, counts.tolist(), strict=True)
        for order, (label, count) in enumerate(zip(classes, row, strict=True))
        if count
    ]
    many = len(nodes) > 30
    axis = {"title": "Node", "labelAngle": 0, "labels": not note, "ticks": not many, "labelLimit": 70}
    encoding = {
        "x": word("node", axis=axis, scale={"domain": nodes, "paddingInner": 0 if many else 0.15}),
        "y": number("examples", axis=count_axis("Training examples")),
        "color": colours("label", classes),
        "order": number("order"),
        "tooltip": [word("node"), word("label"), number("examples")],
    }
    return Figure("labels", "Labels by node", note, [layer("bars", "bar", encoding)], {"bars": bars})
