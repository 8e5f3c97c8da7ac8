"""The pieces of Vega-Lite that figures are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fednode.report.figures.figure import Spec

# Okabe and Ito's colours come first, since readers with any colour vision can tell them apart.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#3b3b3b", "#b5a800", "#7537b0", "#8c564b"),
    *("#a6cee3", "#fdd49e", "#a1d99b", "#fc9272", "#f1c6de", "#005a32", "#9e9ac8", "#99000d", "#08306b", "#bdbdbd"),
)
LEGEND_WIDTH = 290


def layer(dataset: str, mark: str, encoding: Spec, **style: Any) -> Spec:
    """Use `fillOpacity` or `strokeOpacity`: plain `opacity` makes a PNG take a whole extra canvas for each mark."""
    return {"data": {"name": dataset}, "mark": {"type": mark, "opacity": 1, **style}, "encoding": encoding}


def number(field: str, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", **more}


def word(field: str, **more: Any) -> Spec:
    return {"field": field, "type": "nominal", **more}


def colours(field: str, names: Sequence[str], palette: Sequence[str] = PALETTE, *, lines: bool = False) -> Spec:
    """With a legend where there is more than one name."""
    widths = [5.5 * len(name) + 23 for name in names]
    columns = len(names) if sum(widths) <= LEGEND_WIDTH else max(1, int(LEGEND_WIDTH / max(widths)))
    legend: Spec = {"title": None, "columns": columns, "symbolLimit": 40}
    if lines:
        legend |= {"symbolType": "stroke", "symbolStrokeWidth": 3}
    return word(field, scale={"domain": list(names), "range": list(palette)}, legend=legend if len(names) > 1 else None)


def rounds_along(field: str = "round") -> Spec:
    axis = {"title": "Round", "tickMinStep": 1, "format": "d", "tickCount": 6}
    return number(field, axis=axis, scale={"zero": False, "nice": False})


def count_axis(title: str, **more: Any) -> Spec:
    """With 1.5M for 1,500,000. Each label has its own prefix, or else zero would be "0M"."""
    return {"title": title, "labelExpr": "format(datum.value, '~s')", **more}


@dataclass
class Measure:
    """How a score is shown on the upright axis, and in a tooltip."""

    title: str
    percent: bool
    from_zero: bool = False

    def along(self, field: str) -> Spec:
        axis = {"title": self.title, "format": "~%"} if self.percent else {"title": self.title}
        return number(field, axis=axis, scale={"zero": self.from_zero})

    def dots(self, dataset: str, encoding: Spec, tips: Sequence[Spec], *, visible: bool) -> Spec:
        """Something to point at, whose unseen outline makes it easy to hit."""
        value = number("y", title="value", format=".2%" if self.percent else ".4~g")
        encoding = encoding | {"y": self.along("y"), "tooltip": [*tips, number("round"), value]}
        return layer(
            dataset, "circle", encoding, size=18, fillOpacity=int(visible), stroke="transparent", strokeWidth=12
        )
