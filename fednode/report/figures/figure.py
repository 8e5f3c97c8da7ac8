"""A figure, and the look that all figures share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import altair as alt

from fednode.errors import UsageError

T = TypeVar("T")
Points = list[dict[str, Any]]

# Okabe and Ito's colours come first, since readers with any colour vision can tell them apart.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#3b3b3b", "#b5a800", "#7537b0", "#8c564b"),
    *("#a6cee3", "#fdd49e", "#a1d99b", "#fc9272", "#f1c6de", "#005a32", "#9e9ac8", "#99000d", "#08306b", "#bdbdbd"),
)
PRINT_PPI = 300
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
    layers: Sequence[alt.Chart]
    datasets: Mapping[str, Points]
    """Kept apart from the layers, so that a page can renew them without drawing anew."""
    height: int = 220

    def spec(self) -> dict[str, Any]:
        """In Vega-Lite."""
        chart = alt.LayerChart(layer=list(self.layers), width=360, height=self.height)
        return chart.to_dict(validate=False) | {"config": _STYLE, "datasets": self.datasets}

    def to_altair(self) -> alt.LayerChart:
        """A chart to restyle or combine."""
        return alt.LayerChart.from_dict(self.spec(), validate=False)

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
        """A picture, since Altair's own display fetches its scripts from the internet."""
        import vl_convert

        png = vl_convert.vegalite_to_png(self.spec(), scale=3, allowed_base_urls=[])
        return png, {"width": int.from_bytes(png[16:20]) * 4 // 9}

    def __repr__(self) -> str:
        return f"<Figure {self.name}: {self.title}>"


def layer(dataset: str) -> alt.Chart:
    return alt.Chart(alt.NamedData(dataset))


def colours(field: str, names: Sequence[str], palette: Sequence[str] = PALETTE, **legend: Any) -> alt.Color:
    """With a legend where there is more than one name."""
    widest = max(map(len, names), default=0)
    columns = max(1, 300 // (6 * widest + 28))
    return alt.Color(
        f"{field}:N",
        scale=alt.Scale(domain=list(names), range=list(palette)),
        legend=alt.Legend(title=None, columns=columns, symbolLimit=40, **legend) if len(names) > 1 else None,
    )


def round_axis(field: str = "round") -> alt.X:
    axis = alt.Axis(title="Round", tickMinStep=1, format="d", tickCount=6)
    return alt.X(f"{field}:Q", axis=axis, scale=alt.Scale(zero=False, nice=False))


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
