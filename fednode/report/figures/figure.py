"""A figure, and the look that all figures share.

Figures are written as Vega-Lite's own dictionaries. A live page rebuilds them often, and Altair's objects cost more
than all the rest of that work.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from fednode.errors import UsageError
from fednode.report.extra import require

if TYPE_CHECKING:
    from altair import LayerChart

Spec = dict[str, Any]
Points = list[dict[str, Any]]

PRINT_PPI = 300
HEIGHT = 220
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
        "titlePadding": 7,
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
