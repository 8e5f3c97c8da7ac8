"""The one HTML page, which is a report when it carries its state, and a dashboard when it is sent it."""

import html
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from string import Template
from typing import Any

from platformdirs import user_cache_path
from pydantic_core import to_json

from fednode.errors import RunError
from fednode.report.figures.catalogue import figures_of
from fednode.report.figures.figure import Figure
from fednode.report.story import Story
from fednode.runs.files import write_text

STATIC = Path(__file__).parent / "static"
_SCRIPTS = ("dom.js", "charts.js", "grid.js", "page.js")


def cards(figures: Iterable[Figure]) -> list[dict[str, Any]]:
    return [{"name": one.name, "title": one.title, "note": one.note, "spec": one.spec()} for one in figures]


def cards_of(story: Story) -> list[dict[str, Any]]:
    return cards(figures_of(story))


def _libraries() -> str:
    """Vega and its kin. Bundling them takes a second of the processor, so the result is kept."""
    file = user_cache_path("fednode") / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError):
        return file.read_text(encoding="utf-8")
    import vl_convert

    bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(RunError):
        write_text(file, bundle)
    return bundle


@cache
def _scripts() -> tuple[str, str]:
    own = "\n".join((STATIC / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    return _libraries(), f'(() => {{"use strict";\n{own}}})();'


def page_html(title: str, state: dict[str, Any] | None = None) -> str:
    """Its policy lets only its own two scripts run, and lets it fetch from nowhere but a dashboard's server."""
    libraries, script = _scripts()
    hashes = " ".join(f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'" for text in (libraries, script))
    policy = f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"
    return Template((STATIC / "page.html").read_text(encoding="utf-8")).substitute(
        policy=policy if state else f"{policy}; connect-src 'self'",
        title=html.escape(title),
        style=(STATIC / "page.css").read_text(encoding="utf-8"),
        state=to_json(state, inf_nan_mode="null").decode().replace("<", "\\u003c"),
        libraries=libraries,
        script=script,
    )
