"""Turns a sweep's options into its runs, and finds those that are already done."""

import itertools
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import combinations, product
from pathlib import Path

import yaml

from fednode.errors import UsageError, check_format
from fednode.launch.baselines import as_played
from fednode.launch.request import Request
from fednode.runs.config_file import parse_override
from fednode.runs.files import write_text
from fednode.runs.folder import SUMMARY, read_summary
from fednode.schemas.combinations import check_combination
from fednode.schemas.config import Config
from fednode.schemas.records import FORMAT
from fednode.schemas.sharing import ADJUSTABLE_KEYS, MACHINE_KEYS, Tree, flatten

MOST_RUNS = 10_000
LONGEST_NAME = 120
RECEIPT = "swept.json"


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    source: str | None
    overrides: Sequence[Tree]
    path: Path
    config: Config

    def _settings(self) -> Tree:
        return dict(flatten(self.config.model_dump(mode="json")))

    def mark_done(self) -> None:
        """Keeps what was asked, since `config.yaml` also holds what the data decided."""
        write_text(self.path / RECEIPT, json.dumps({"format": FORMAT, "settings": self._settings()}))

    def is_done(self) -> bool:
        file = self.path / RECEIPT
        if not file.exists() or not (self.path / SUMMARY).exists():
            return False
        try:
            stored = json.loads(file.read_bytes())
            check_format(file, stored["format"], FORMAT)
            before = dict(stored["settings"])
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(f"{file} is damaged; remove it") from None
        now = self._settings()
        changed = [key for key in {**before, **now} if before.get(key) != now.get(key)]
        for key in changed:
            if not key.startswith(ADJUSTABLE_KEYS) and (key == "fleet" or key not in MACHINE_KEYS):
                raise UsageError(
                    f"{self.path} ran with {key} at {before.get(key)!r:.80}, and it is now {now.get(key)!r:.80}. "
                    "Change it back, or start a new sweep with another --out"
                )
        return not changed and read_summary(self.path).status == "finished"


def parse_axis(text: str) -> tuple[str, list[str]]:
    """One `--over key=a,b`. Commas within brackets, braces or quotes do not part values."""
    key, _, values = (part.strip() for part in text.partition("="))
    hint = "give it as key=a,b such as train.lr=0.1,0.01 or 'model.hidden=[32],[64,64]'"
    listed = f"[{values}]"
    try:
        root = yaml.compose(listed, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        root = None
    nodes = root.value if isinstance(root, yaml.SequenceNode) else ()
    items = [listed[node.start_mark.index : node.end_mark.index] for node in nodes]
    if not key or not items:
        raise UsageError(f"--over {text:.200}: {hint}")
    return key, items


def plan_sweep(
    source: str | None, overrides: Sequence[str], over: Sequence[str], seeds: int, out: Path | None
) -> tuple[Path, list[Trial]]:
    """The sweep's folder, and its runs. Every setting's first seed comes before any second."""
    axes = [parse_axis(text) for text in over]
    keys = [key for key, _ in axes]
    if not axes and seeds == 1:
        raise UsageError("there is nothing to sweep over; add --over KEY=A,B or --seeds N")
    if "seed" in keys and seeds > 1:
        raise UsageError("--seeds and --over seed=... both choose the seeds; give only one")
    for one, other in combinations(keys, 2):
        if one == other:
            raise UsageError(f"--over {one} is given twice; list all its values in one")
    for text in overrides:
        if (key := text.partition("=")[0].strip()) in keys:
            raise UsageError(f"--set {key} would have no effect beside --over {key}; remove one")
    if (count := seeds * math.prod(len(values) for _, values in axes)) > MOST_RUNS:
        raise UsageError(f"this sweep has {count:,} runs, and the limit is {MOST_RUNS:,}; give fewer values or seeds")
    if out and (out.is_file() or (out / SUMMARY).exists()):
        raise UsageError(f"{out} is {'a file' if out.is_file() else 'the folder of one run'}; choose another --out")
    base = [parse_override(text) for text in overrides]
    cells = [_cell(source, base, choice) for choice in product(*([f"{k}={v}" for v in values] for k, values in axes))]
    seen: dict[str, str] = {}
    for words, _, config in cells:
        if (identity := config.model_dump_json()) in seen:
            raise UsageError(f"{seen[identity]} and {', '.join(words)} are the same settings; remove one")
        seen[identity] = ", ".join(words)
    first = cells[0]
    folder = out or _default_folder(first[2].name, _folder_name([*first[0], "seed=0"]))
    trials = []
    for offset, (words, layers, config) in product(range(seeds), cells):
        seed = {"seed": config.seed + offset}
        name = _folder_name(words if "seed" in keys else [*words, f"seed={seed['seed']}"])
        trials.append(Trial(source, [*layers, seed], folder / name, config.model_copy(update=seed)))
    return folder, trials


def _cell(source: str | None, base: Sequence[Tree], words: Sequence[str]) -> tuple[Sequence[str], list[Tree], Config]:
    """A mistake in any combination shows before anything runs."""
    try:
        layers = [*base, *map(parse_override, words)]
        config, _ = Request(source, layers, out=Path(os.devnull)).resolve(example=True)
        check_combination(config, simulated=True)
        as_played(config)
    except UsageError as error:
        raise UsageError(f"with {', '.join(words)}: {error}" if words else str(error)) from None
    return words, layers, config


def _default_folder(name: str, run: str) -> Path:
    """The first that is free, or that holds a sweep over the same keys as this run's."""

    def keys(folder_name: str) -> set[str]:
        return set(re.findall(r"(?:^|,)([a-z0-9_.]+)=", folder_name)) - {"seed"}

    def fits(folder: Path) -> bool:
        held = [keys(path.name) for path in folder.glob("*=*")]
        return not held or keys(run) in held

    numbered = (Path("runs", f"{name}-sweep{f'.{number}' * (number > 1)}") for number in itertools.count(1))
    return next(filter(fits, numbered))


def _folder_name(words: Sequence[str]) -> str:
    # Sorted, so that the order of the options does not matter when a sweep is resumed.
    name = ",".join(sorted(words, key=lambda word: (word.startswith("seed="), word)))
    safe = re.sub(r"[^a-z0-9=,._-]+", "_", name.lower())[:LONGEST_NAME]
    return safe if safe == name else f"{safe}-{sha256(name.encode()).hexdigest()[:8]}"
