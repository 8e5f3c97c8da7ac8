"""The figures that show nodes one by one: their curves, and their labels."""

import altair as alt
import numpy as np

from fednode.report.figures.figure import PALETTE, Figure, colours, layer, round_axis, rounded, thin
from fednode.report.story import Story

MOST_NAMED_LINES, MOST_LINES, MOST_POINTS = 10, 24, 100
MOST_BARS, MOST_CLASSES = 100, 20


def node_curves(story: Story) -> Figure | None:
    scored = bool(story.accuracies.rounds)
    sheet, measure = (story.accuracies, "Accuracy") if scored else (story.train_losses, "Training loss")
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
    y_axis = alt.Axis(title=measure, format="~%" if scored else "~g")

    def y(field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", axis=y_axis, scale=alt.Scale(zero=False))

    tips = [alt.Tooltip("node:N"), alt.Tooltip("y:Q", title="value", format=".2%" if scored else ".4~g")]
    each = layer("lines").encode(x=round_axis(), y=y("y"))
    title = f"{measure} by node"
    if len(nodes) <= MOST_NAMED_LINES:
        each = each.encode(color=colours("node", nodes, symbolType="stroke", symbolStrokeWidth=3))
        dots = each.mark_circle(size=16, opacity=int(len(rounds) <= 30), stroke="transparent", strokeWidth=10)
        layers = [each.mark_line(strokeWidth=1.5), dots.encode(tooltip=[*tips, alt.Tooltip("round:Q")])]
        return Figure("nodes", title, "", layers, {"lines": lines})
    spread = [
        {"round": round_} | dict(zip(("min", "low", "median", "high", "max"), map(rounded, levels), strict=True))
        for round_, row, filled in zip(rounds.tolist(), values, known, strict=True)
        if filled.any()
        for levels in [np.sort(row[filled])[np.rint((filled.sum() - 1) * np.array([0, 0.1, 0.5, 0.9, 1])).astype(int)]]
    ]
    band = layer("spread").encode(x=round_axis())
    layers = [
        band.mark_area(color=PALETTE[0], opacity=0.1).encode(y=y("min"), y2="max:Q"),
        band.mark_area(color=PALETTE[0], opacity=0.22).encode(y=y("low"), y2="high:Q"),
        each.mark_line(color="#39424e", strokeWidth=0.6, opacity=0.3).encode(detail="node:N", tooltip=tips[:1]),
        band.mark_line(color=PALETTE[0], strokeWidth=2.2).encode(y=y("median")),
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
    axis = alt.Axis(title="Node", labelAngle=0, labels=not note, ticks=not many, labelLimit=70)
    chart = (
        layer("bars")
        .mark_bar()
        .encode(
            x=alt.X("node:N", axis=axis, scale=alt.Scale(domain=nodes, paddingInner=0 if many else 0.15)),
            y=alt.Y("examples:Q", axis=alt.Axis(title="Training examples", format="~s")),
            color=colours("label", classes),
            order="order:Q",
            tooltip=["node:N", "label:N", "examples:Q"],
        )
    )
    return Figure("labels", "Labels by node", note, [chart], {"bars": bars})
