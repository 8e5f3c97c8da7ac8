"""The topology, with each node's state."""

import math

from fednode.report.attendance import MARK_COLOURS, Mark
from fednode.report.figures.encoding import colours, layer, number, word
from fednode.report.figures.figure import HEIGHT, Figure, Points, Spec
from fednode.report.figures.thinning import thin
from fednode.report.story import MOST_DRAWN_NODES, Story
from fednode.schemas.base import COORDINATOR

MOST_ON_A_CIRCLE, MOST_NAMED, MOST_EDGES = 48, 24, 2000
_COLOURS = ("#cfd5dd", *MARK_COLOURS[1:])


def topology(story: Story) -> Figure | None:
    states = dict(zip(story.attendance.nodes, story.states(), strict=True))
    if not states or story.baseline:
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
    elif not graph or sum(map(len, graph.values())) > 2 * MOST_EDGES:
        edges = []
        notes.append("It has too many edges to draw.")
    else:
        edges = [(one, other) for one in graph for other in graph[one] if one < other and {one, other} <= places.keys()]
    names = story.mark_names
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

    def along(field: str, side: str) -> Spec:
        # One scale for both directions keeps a ring round at any width.
        ends = [{"expr": f"{side} / 2 + {sign * reach:.1f}"} for sign in (-1, 1)]
        return number(field, axis=None, scale={"domain": [-1, 1], "range": ends})

    at = {"x": along("x", "width"), "y": along("y", "height")}
    # A live legend has every state, since a change to it would have the page draw the whole figure anew.
    seen = list(Mark) if story.status == "running" else sorted({Mark.FINISHED, Mark.DROPPED, *states.values()})
    each = {
        "color": colours("state", [names[mark] for mark in seen], [_COLOURS[mark] for mark in seen]),
        "size": number("size", scale=None),
        "tooltip": [word("node"), word("state")],
    }
    faint = len(edges) > len(nodes) > MOST_ON_A_CIRCLE
    ends = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
    outwards = {"expr": "datum.x > 0.3 ? 'left' : datum.x < -0.3 ? 'right' : 'center'"}
    layers = [
        layer("edges", "rule", at | ends, color="#aab2bd", strokeOpacity=0.2 if faint else 0.8),
        layer("hub", "square", at | {"tooltip": [word("node")]}, size=220, color="#39424e"),
        layer("nodes", "circle", at | each),
        layer("names", "text", at | {"text": word("node")}, fontSize=11, color="#39424e", limit=75, align=outwards),
    ]
    return Figure("topology", "Topology, and each node's last state", " ".join(notes), layers, datasets)


def _places(count: int) -> list[tuple[float, float]]:
    """On a circle. Too many for that go along a spiral, which still keeps a ring's neighbours together."""
    if count <= MOST_ON_A_CIRCLE:
        polar = [(1.0, math.tau * index / count) for index in range(count)]
    else:
        gap = 12 + count // 50
        polar = [(math.sqrt(step / (count + gap)), math.sqrt(2 * math.tau * step)) for step in range(gap, count + gap)]
    return [(round(radius * math.sin(angle), 3), round(-radius * math.cos(angle), 3)) for radius, angle in polar]
