"""The topology, with each node's state."""

import math

import altair as alt

from fednode.report.attendance import MARK_COLOURS, MARK_NAMES, Mark
from fednode.report.figures.figure import Figure, Points, colours, layer, thin
from fednode.report.story import MOST_DRAWN_NODES, Story
from fednode.schemas.base import COORDINATOR

MOST_ON_A_CIRCLE, MOST_NAMED, MOST_EDGES = 48, 24, 2000
HEIGHT = 250


def topology(story: Story) -> Figure | None:
    states = dict(zip(story.attendance.nodes, story.states(), strict=True))
    if not states or story.settings.get("baseline"):
        return None
    graph, notes = story.graph or {}, []
    nodes = list(states)
    if len(nodes) > MOST_DRAWN_NODES:
        notes.append(f"{MOST_DRAWN_NODES:,} of the {len(nodes):,} nodes.")
        nodes = list(thin(nodes, MOST_DRAWN_NODES))
    hub = COORDINATOR
    if graph and story.settings.get("topology.kind") == "star":
        hub = max(graph, key=lambda node: len(graph[node]))
    around = [node for node in nodes if node != hub]
    places = dict(zip(around, _places(len(around)), strict=True)) | {hub: (0.0, 0.0)}
    if not story.decentralized:
        edges = [(hub, node) for node in nodes] if len(nodes) <= MOST_ON_A_CIRCLE else []
        notes.append("The square is the coordinator.")
    elif (count := sum(map(len, graph.values())) // 2) > MOST_EDGES:
        edges = []
        notes.append(f"Its {count:,} edges are not drawn.")
    else:
        edges = [(one, other) for one in graph for other in graph[one] if one < other and {one, other} <= places.keys()]
    names = ("no news", *MARK_NAMES[1:]) if story.decentralized else MARK_NAMES
    size = min(300, 17_000 / len(nodes)) if len(nodes) > MOST_ON_A_CIRCLE else min(300, 5000 / len(nodes))
    points = [
        {"node": node, "x": places[node][0], "y": places[node][1], "state": names[states[node]]}
        | {"size": max(size, 45) if states[node] > Mark.FINISHED else size}
        for node in sorted(nodes, key=states.__getitem__)
    ]
    datasets: dict[str, Points] = {
        "edges": [dict(zip(("x", "y", "x2", "y2"), (*places[a], *places[b]), strict=True)) for a, b in edges],
        "nodes": points,
        "hub": [] if story.decentralized else [{"node": hub, "x": 0, "y": 0}],
        "names": [
            {"node": node, "x": places[node][0] * 1.2, "y": places[node][1] * 1.2}
            for node in (around if len(nodes) <= MOST_NAMED else ())
        ],
    }
    reach = HEIGHT / 2 / (1.3 if len(nodes) <= MOST_NAMED else 1.06)

    def span(side: str) -> alt.Scale:
        # One scale for both directions keeps a ring round at any width.
        ends = [alt.ExprRef(f"{side} / 2 + {sign * reach:.1f}") for sign in (-1, 1)]
        return alt.Scale(domain=[-1, 1], range=ends)

    at = (alt.X("x:Q", axis=None, scale=span("width")), alt.Y("y:Q", axis=None, scale=span("height")))
    faint = len(edges) > len(nodes) > MOST_ON_A_CIRCLE
    layers = [
        layer("edges").mark_rule(color="#aab2bd", opacity=0.2 if faint else 0.8).encode(*at, x2="x2:Q", y2="y2:Q"),
        layer("hub").mark_square(size=220, color="#39424e", opacity=1).encode(*at, tooltip=["node:N"]),
        layer("nodes")
        .mark_circle(opacity=1)
        .encode(
            *at,
            color=colours("state", names, ("#cfd5dd", *MARK_COLOURS[1:])),
            size=alt.Size("size:Q", scale=None),
            tooltip=["node:N", "state:N"],
        ),
        layer("names").mark_text(fontSize=11, color="#39424e", limit=70).encode(*at, text="node:N"),
    ]
    return Figure("topology", "Topology, and each node's last state", " ".join(notes), layers, datasets, HEIGHT)


def _places(count: int) -> list[tuple[float, float]]:
    """On a circle. Too many for that go along a spiral, which still keeps a ring's neighbours together."""
    if count <= MOST_ON_A_CIRCLE:
        polar = [(1.0, math.tau * index / count) for index in range(count)]
    else:
        gap = 12 + count // 50
        polar = [(math.sqrt(step / (count + gap)), math.sqrt(2 * math.tau * step)) for step in range(gap, count + gap)]
    return [(round(radius * math.sin(angle), 3), round(-radius * math.cos(angle), 3)) for radius, angle in polar]
