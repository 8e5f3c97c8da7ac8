"""A figure, and the look that all figures share.

Figures are written as Vega-Lite's own dictionaries. A live page rebuilds them often, and Altair's objects cost more
than all the rest of that work.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import from_json, to_json

from fednode.errors import UsageError
from fednode.report.extra import require

if TYPE_CHECKING:
    from altair import LayerChart

T = TypeVar("T")
Spec = dict[str, Any]
Points = list[dict[str, Any]]

# Okabe and Ito's colours come first, since readers with any colour vision can tell them apart.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#3b3b3b", "#b5a800", "#7537b0", "#8c564b"),
    *("#a6cee3", "#fdd49e", "#a1d99b", "#fc9272", "#f1c6de", "#005a32", "#9e9ac8", "#99000d", "#08306b", "#bdbdbd"),
)
PRINT_PPI = 300
HEIGHT, LEGEND_WIDTH = 220, 290
_INHERITED = re.compile(
    r'"(__\w+__|constructor|to(?:Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIs\w+)"'
)
"""Vega fails on text that every JavaScript object has as a property, so such text gets an unseen ending."""
_STYLE = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "aria": False,  # Vega-Lite would write titles, which can be a user's text, into expressions.
    "view": {"stroke": None},
    "axis": {
        **dict.fromkeys(("labelColor", "titleColor"), "#39424e"),
        **dict.fromkeys(("domainColor", "tickColor"), "#aab2bd"),
        "gridColor": "#e9ecf0",
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "labelOverlap": "greedy",
        "labelSeparation": 6,
    },
    "axisX": {"grid": False},
    "axisY": {"domain": False, "tickCount": 5},
    "legend": {"orient": "bottom", "labelFontSize": 11, "labelLimit": 520, "offset": 10, "symbolOpacity": 1},
}


@dataclass(repr=False)
class Figure:
    """Users' text goes into `datasets`, titles and scales, and never into a field's name or an expression."""

    name: str
    title: str
    note: str
    layers: Sequence[Spec]
    datasets: Mapping[str, Points]
    """Kept apart from the layers, so that a page can renew them without drawing anew."""

    def spec(self) -> Spec:
        """In Vega-Lite."""
        spec = {"layer": self.layers, "width": 360, "height": HEIGHT, "config": _STYLE, "datasets": self.datasets}
        return dict(from_json(_INHERITED.sub('"\\1\N{ZERO WIDTH SPACE}"', to_json(spec, inf_nan_mode="null").decode())))

    def to_altair(self) -> "LayerChart":
        """A chart to restyle or combine."""
        require("An Altair chart", "altair")
        from altair import LayerChart

        return LayerChart.from_dict(self.spec())

    def save(self, path: str | Path, *more: str | Path) -> None:
        """Writes each file as PNG, SVG or PDF, by its suffix."""
        import vl_convert

        svg = vl_convert.vegalite_to_svg(self.spec(), allowed_base_urls=[])
        for file in map(Path, (path, *more)):
            match file.suffix.lower():
                case ".svg":
                    file.write_text(svg, encoding="utf-8")
                case ".png":
                    file.write_bytes(vl_convert.svg_to_png(svg, ppi=PRINT_PPI))
                case ".pdf":
                    file.write_bytes(vl_convert.svg_to_pdf(svg))
                case _:
                    raise UsageError(f"cannot save a figure as {file}: end the name with .png, .svg or .pdf")

    def _repr_png_(self) -> tuple[bytes, dict[str, bool | int]]:
        """A picture, since an interactive chart would fetch its scripts from the internet."""
        import vl_convert

        png = vl_convert.vegalite_to_png(self.spec(), scale=3, allowed_base_urls=[])
        return png, {"width": int.from_bytes(png[16:20]) * 4 // 9}

    def __repr__(self) -> str:
        return f"<Figure {self.name}: {self.title}>"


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


def thin(items: Sequence[T], most: int) -> Sequence[T]:
    """Evenly spaced, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]


def bunch(items: Sequence[T], most: int) -> Iterator[Sequence[T]]:
    """Neighbours, in at most `most` bunches."""
    size = max(1, -(-len(items) // most))
    return (items[start : start + size] for start in range(0, len(items), size))


def rounded(value: float) -> float:
    return float(f"{value:.5g}")
