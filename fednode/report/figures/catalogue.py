"""Which figures there are, and in what order."""

from collections.abc import Callable, Iterator, Sequence

from fednode.errors import UsageError
from fednode.report.figures import costs, network, nodes
from fednode.report.figures.curves import curve, list_curves
from fednode.report.figures.figure import Figure
from fednode.report.groups import Group, group_runs
from fednode.report.story import Story
from fednode.schemas.base import suggestion

MOST_CURVES = 24
OF_ONE_RUN: dict[str, Callable[[Story], Figure | None]] = {
    "nodes": nodes.node_curves,
    "topology": network.topology,
    "labels": nodes.labels,
    "participation": costs.participation,
    "time": costs.round_time,
    "traffic": costs.traffic,
    "compression": costs.compression,
}


def overlaid_figures(groups: Sequence[Group]) -> Iterator[Figure]:
    return filter(None, (curve(groups, *which) for which in list(list_curves(groups))[:MOST_CURVES]))


def figures_of(story: Story) -> Iterator[Figure]:
    yield from overlaid_figures([Group(story.name, {}, [story])])
    yield from filter(None, (draw(story) for draw in OF_ONE_RUN.values()))


def find_figure(stories: Sequence[Story], name: str) -> Figure:
    """A metric's curve is found by its column's name too."""
    groups = group_runs(stories)
    curves = list(list_curves(groups))
    if name in OF_ONE_RUN:
        if len(stories) > 1:
            raise UsageError(f"the figure '{name}' shows one run, and {len(stories)} were given")
        figure = OF_ONE_RUN[name](stories[0])
    else:
        figure = next((curve(groups, *which) for which in curves if name in which[:2]), None)
    if figure is None:
        drawn = figures_of(stories[0]) if len(stories) == 1 else overlaid_figures(groups)
        known = [figure.name for figure in drawn]
        raise UsageError(
            f"there is no figure {name!r:.60} here; {suggestion(name, known) if known else 'no round ended'}"
        )
    return figure
