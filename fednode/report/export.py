"""Writes a report: one HTML file, a table, and each figure as PNG and SVG."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from fednode.errors import UsageError
from fednode.report.figures.catalogue import figures_of, overlaid_figures
from fednode.report.folders import read_stories
from fednode.report.glance import glance
from fednode.report.groups import Group, group_runs
from fednode.report.page import cards, cards_of, page_html
from fednode.report.table import Table

PAGE, TABLE, FIGURES = "report.html", "table.csv", "figures"
MOST_DETAIL_BYTES, MOST_DETAILED_RUNS = 4_000_000, 40
MOST_REASONS = 20_000


def write_report(runs: Sequence[Path], out: Path, target: float | None = None) -> tuple[Path, Table]:
    """`out` is a folder, or the page's own name. Gives the page's path, and the table."""
    stories = read_stories(runs)
    groups = group_runs(stories)
    table = Table(groups, target)
    state = _details(groups)
    figures = list(overlaid_figures(groups) if len(stories) > 1 else figures_of(stories[0]))
    if len(stories) > 1:
        state["comparison"] = {"rows": table.text_rows(), "caption": table.caption(), "cards": cards(figures)}
    title = f"{len(stories)} runs" if len(stories) > 1 else stories[0].name
    named = out.suffix.lower() == ".html"
    page, prefix = (out, f"{out.stem}-") if named else (out / PAGE, "")
    folder = page.with_name(prefix + FIGURES)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        page.write_text(page_html(f"fednode: {title}", state | {"title": title}), encoding="utf-8", newline="")
        page.with_name(prefix + TABLE).write_text(table.csv(), encoding="utf-8", newline="")
        for figure in figures:
            figure.save(folder / f"{figure.name}.svg", folder / f"{figure.name}.png")
    except OSError as error:
        raise UsageError(f"cannot write the report to {out}: {error.strerror}; choose another --out") from None
    return page, table


def _details(groups: Sequence[Group]) -> dict[str, Any]:
    """As many runs as fit, with each group's first before any group's second."""
    ranked = sorted(((rank, story) for group in groups for rank, story in enumerate(group.stories)), key=lambda r: r[0])
    glances, run_cards, size = [], [], 0
    for _, story in ranked[:MOST_DETAILED_RUNS]:
        glances.append(glance(story, MOST_REASONS))
        run_cards.append(cards_of(story))
        if (size := size + len(to_json([glances[-1], run_cards[-1]]))) > MOST_DETAIL_BYTES:
            break
    return {"runs": glances, "cards": run_cards, "omitted": len(ranked) - len(glances)}
