"""The table that compares groups of runs, for the terminal, the page and a spreadsheet."""

import csv
import io
import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from fednode.cells import escaped
from fednode.errors import UsageError
from fednode.report.groups import Group
from fednode.report.story import Story
from fednode.runs.tally import VIRTUAL
from fednode.wording import size_text, time_text

_MEASURES = ("final", "best", "node_spread", "rounds_to_target", "seconds_to_target", "bytes_to_target")


class Table:
    def __init__(self, groups: Sequence[Group], target: float | None = None) -> None:
        stories = [story for group in groups for story in group.stories]
        rows = [row for story in stories for row in story.rows()]
        self.metric = next((name for name in ("accuracy", "loss") if any(name in row for row in rows)), "train_loss")
        self._sign = 1 if self.metric == "accuracy" else -1
        if target is not None and not (0 <= target <= 1 if self._sign > 0 else math.isfinite(target)):
            raise UsageError(f"--target: give an accuracy from 0 to 1, such as 0.9, or a finite loss (got {target:g})")
        federated = [story for story in stories if not story.baseline] or stories
        scores = [row[self.metric] for story in federated for row in story.rows() if self.metric in row]
        self.target = self._default_target(stories[0], scores) if target is None else target
        self._virtual = any(story.clock() == VIRTUAL for story in stories)
        self._keys = list(dict.fromkeys(key for group in groups for key in group.settings))
        self._groups = [(group, self._measure(group)) for group in groups]

    def _default_target(self, story: Story, scores: Sequence[float]) -> float:
        asked = story.asked.get("stop.target")
        if isinstance(asked, int | float) and story.asked.get("stop.metric") in (None, self.metric):
            return asked
        if self._sign > 0:
            return math.floor(95 * max(scores, default=0)) / 100
        return float(f"{0.95 * min(scores, default=0) + 0.05 * max(scores, default=0):.3g}")

    def _measure(self, group: Group) -> dict[str, list[float]]:
        """Each measure's value in each of the group's runs that has one."""
        found: dict[str, list[float]] = {measure: [] for measure in _MEASURES}
        for story in group.stories:
            rows, clock = story.rows(), story.clock()
            if not (scored := [row for row in rows if self.metric in row]):
                continue
            found["final"].append(scored[-1][self.metric])
            found["best"].append(self._sign * max(self._sign * row[self.metric] for row in scored))
            if "accuracy_std" in scored[-1]:
                found["node_spread"].append(scored[-1]["accuracy_std"])
            if hit := next((row for row in scored if self._sign * (row[self.metric] - self.target) >= 0), None):
                before = [row for row in rows if row["round"] <= hit["round"]]
                found["rounds_to_target"].append(hit["round"])
                found["seconds_to_target"].append(sum(row[clock] for row in before))
                if not story.baseline:
                    found["bytes_to_target"].append(sum(row["bytes_up"] + row["bytes_down"] for row in before))
        return found

    def caption(self) -> str:
        if not any(found["final"] for _, found in self._groups):
            return "No round has ended with a score."
        return (
            f"Mean ± standard deviation over seeds. The target is {self._score(self.target)} "
            f"{self.metric.replace('_', ' ')}; rounds, time and bytes to it are means over the runs that reached it."
            + " A simulation's time is virtual."
            * self._virtual
        )

    def text_rows(self) -> list[list[str]]:
        """The header comes first."""
        name = self.metric.replace("_", " ")
        header = [*(self._keys or ["run"]), "runs", f"final {name}", f"best {name}", "spread over nodes"]
        lines = [[*header, "reached target", "rounds to it", "time to it", "bytes to it"]]
        for group, found in self._groups:
            others = Counter(story.status for story in group.stories if story.status != "finished")
            unfinished = ", ".join(f"{count} {status}" for status, count in others.items())
            lines.append(
                [
                    *([group.settings.get(key, "") for key in self._keys] or [group.label]),
                    f"{len(group.stories)}" + (f" ({unfinished})" if unfinished else ""),
                    *(_mean_text(found[measure], self._score, spread=True) for measure in ("final", "best")),
                    _mean_text(found["node_spread"], self._score),
                    f"{len(found['rounds_to_target'])} of {len(group.stories)}",
                    _mean_text(found["rounds_to_target"], lambda rounds: f"{round(rounds, 1):g}"),
                    _mean_text(found["seconds_to_target"], time_text),
                    _mean_text(found["bytes_to_target"], size_text),
                ]
            )
        filled = [any(cell != "-" for cell in column[1:]) for column in zip(*lines, strict=True)]
        return [[cell for cell, keep in zip(line, filled, strict=True) if keep] for line in lines]

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        measures = [f"{measure}{suffix}" for measure in _MEASURES for suffix in ("", "_std")]
        writer.writerow(
            ["label", *map(escaped, self._keys), "runs", "finished", "metric", "target", "reached", *measures]
        )
        for group, found in self._groups:
            words = map(escaped, (group.label, *(group.settings.get(key, "") for key in self._keys)))
            counts = (len(group.stories), sum(story.status == "finished" for story in group.stories))
            numbers = (number for values in found.values() for number in _mean_and_spread(values))
            writer.writerow([*words, *counts, self.metric, self.target, len(found["rounds_to_target"]), *numbers])
        return text.getvalue()

    def _score(self, value: float) -> str:
        return f"{value:.1%}" if self._sign > 0 else f"{value:.4g}"


def _mean_and_spread(values: Sequence[float]) -> tuple[float | None, float | None]:
    return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _mean_text(values: Sequence[float], show: Callable[[float], str], *, spread: bool = False) -> str:
    mean, deviation = _mean_and_spread(values)
    if mean is None:
        return "-"
    return show(mean) + (f" ± {show(deviation)}" if spread and deviation is not None else "")
