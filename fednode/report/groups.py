"""Sorts runs into groups that differ only in their seeds, and labels each by the settings that set it apart."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fednode.report.attendance import short
from fednode.report.story import Story
from fednode.schemas.sharing import is_local

_WITHOUT_EFFECT = ("seed", "name", "data.path")


@dataclass
class Group:
    label: str
    settings: dict[str, str]
    """Those in which the groups differ."""
    stories: list[Story]


def group_runs(stories: Sequence[Story]) -> list[Group]:
    def identity(story: Story) -> str:
        return json.dumps({key: value for key, value in story.asked.items() if key not in _WITHOUT_EFFECT})

    seeded = Counter((identity(story), str(story.asked.get("seed"))) for story in stories)
    # Runs with the same settings and the same seed differ in something unrecorded, such as a user's code.
    repeated = {settings for (settings, _), times in seeded.items() if times > 1}
    members: defaultdict[tuple[str, int], list[Story]] = defaultdict(list)
    for number, story in enumerate(stories):
        members[identity(story), number if identity(story) in repeated else -1].append(story)
    settings = [json.loads(text) for text, _ in members]
    # A section that is null in some runs stands for its keys, as a kind does for the keys that only it has.
    sections = {key[: dot.start()] for one in settings for key in one for dot in re.finditer(r"\.", key)}
    values: defaultdict[str, set[str]] = defaultdict(set)
    for key in dict.fromkeys(key for one in settings for key in one):
        for one in settings:
            if key in sections:
                one.setdefault(key, "set")
            if key in one:
                values[key].add(json.dumps(one[key]))
    differing = [key for key, found in values.items() if len(found) > 1]
    groups: list[Group] = []
    labels: Counter[str] = Counter()
    for ((_, number), runs), own in zip(members.items(), settings, strict=True):
        shown = {key.removesuffix(".kind"): _text(key, own[key]) for key in differing if key in own}
        if number >= 0:
            shown["run"] = runs[0].name
        plain = runs[0].name if len(runs) == 1 else f"{len(runs)} seeds"
        label = short(", ".join(f"{key}={value}" for key, value in shown.items()) or plain, 160)
        labels[label] += 1
        groups.append(Group(label + (f" ({labels[label]})" if labels[label] > 1 else ""), shown, runs))
    return groups


def _text(key: str, value: Any) -> str:
    if key == "baseline" and value is None:
        return "none (federated)"
    if is_local(key, value):
        value = value.replace("\\", "/").rpartition("/")[2]
    if isinstance(value, float):
        return f"{value:.12g}"
    return short(value if isinstance(value, str) else json.dumps(value).replace('"', ""), 80)
