"""The parts of the page that are cheap enough to renew at once: the headline numbers, the grid and the incidents."""

from itertools import islice
from typing import Any

from fednode.errors import name_some
from fednode.report.attendance import MARK_COLOURS, MARK_NAMES, Mark, short
from fednode.report.rounds import EPSILON, RAW_BYTES, Values
from fednode.report.story import Story
from fednode.runs.tally import VIRTUAL
from fednode.schemas.base import OWN
from fednode.wording import size_text, time_text

MOST_GRID_CELLS, MOST_GRID_ROUNDS = 400_000, 400
MOST_REASONS_LIVE = 3000


def glance(story: Story, most_reasons: int = MOST_REASONS_LIVE) -> dict[str, Any]:
    settings = story.asked or story.settings
    keys = ["baseline"] if settings.get("baseline") else ["mode", "algorithm.kind", "codec.kind"]
    keys += ["learner"] if settings.get("learner") else ["data.source", "data.partition.kind", "model.kind"]
    words = [str(settings[key]).rpartition("/")[2] for key in keys if settings.get(key) not in (None, OWN)]
    incidents = list(islice(reversed(story.attendance.incidents), most_reasons))
    return {
        "name": story.name,
        "about": short(" · ".join(words)),
        "status": story.status,
        "error": story.error,
        "remarks": list(story.remarks.values()),
        "waiting": _waiting(story),
        "tiles": _tiles(story),
        "grid": _grid(story),
        "incidents": list(map(list, incidents)),
        "incidentCount": len(story.attendance.incidents),
    }


def _waiting(story: Story) -> str:
    if story.status != "running":
        return ""
    attendance = story.attendance
    now = (attendance.round, Mark.CHOSEN)
    chosen = [node for node, place in attendance.nodes.items() if attendance.latest.get(place) == now]
    nodes, count = story.awaited or (chosen, len(chosen))
    if count:
        return short(f"Waiting for node{'s' * (count > 1)} {name_some(nodes, count)}")
    return "" if attendance.round or story.rounds.columns else "Waiting for round 1"


def _tiles(story: Story) -> list[tuple[str, str, str]]:
    """Each is a name, a value and a detail."""
    rows = story.rows()

    def known(column: str) -> list[Values]:
        return [row for row in rows if column in row]

    def total(column: str) -> float:
        return sum(row.get(column, 0) for row in rows)

    planned = story.settings.get("rounds")
    reached = int(rows[-1]["round"]) if rows else 0
    tiles = [("Round", f"{reached:,}", f"of {planned:,}" if isinstance(planned, int) else "")]
    if scored := known("accuracy"):
        spread, best = scored[-1].get("accuracy_std"), max(row["accuracy"] for row in scored)
        detail = f"± {spread:.1%} over nodes" if spread else f"best {best:.1%}"
        tiles.append(("Accuracy", f"{scored[-1]['accuracy']:.1%}", detail))
    if scored := known("loss"):
        tiles.append(("Test loss", f"{scored[-1]['loss']:.4g}", f"best {min(row['loss'] for row in scored):.4g}"))
    states = story.states()
    troubles = [
        f"{states.count(mark):,} {MARK_NAMES[mark]}" for mark in Mark if mark > Mark.FINISHED and mark in states
    ]
    tiles.append(("Nodes", f"{len(states):,}", ", ".join(troubles) or "none in trouble now"))
    if not rows:
        return tiles
    clock = story.clock()
    each = f"{time_text(total(clock) / len(rows))} a round"
    tiles.append(("Virtual time" if clock == VIRTUAL else "Time", time_text(total(clock)), each))
    if total("bytes_up"):
        tiles.append(("Sent up", size_text(total("bytes_up")), f"{size_text(total('bytes_down'))} down"))
    if (sized := known(RAW_BYTES)) and story.updates:
        raw, sent = sized[-1][RAW_BYTES], story.update_bytes.total() / story.updates.total()
        tiles.append(("Compression", f"{raw / sent:.3g}\N{MULTIPLICATION SIGN}", f"{size_text(sent)} an update"))
    if spent := known(EPSILON):
        tiles.append(("Privacy budget", f"ε = {spent[-1][EPSILON]:.3g}", "spent so far"))
    return tiles


def _grid(story: Story) -> dict[str, Any]:
    attendance = story.attendance
    nodes, known = list(attendance.nodes), attendance.marks.rounds
    most = min(MOST_GRID_ROUNDS, MOST_GRID_CELLS // max(1, len(nodes)))
    rounds = range(max(known[0], attendance.round - most + 1), attendance.round + 1) if known else range(0)
    return {
        "nodes": nodes,
        "first": rounds.start,
        "rounds": len(rounds),
        "marks": (attendance.marks.matrix(rounds, len(nodes)) + ord("0")).tobytes().decode(),
        "names": story.mark_names,
        "colours": MARK_COLOURS,
    }
