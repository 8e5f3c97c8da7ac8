"""Which settings participants must agree on, and how they cross the broker."""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

from pydantic import ValidationError

from fednode.errors import UsageError
from fednode.schemas.base import OWN, explain, is_code
from fednode.schemas.config import Config
from fednode.schemas.local_keys import LOCAL_KEYS

Tree = dict[str, Any]

_LOCAL_KEYS = {**LOCAL_KEYS, "algorithm.kind": is_code}

MACHINE_KEYS = ("data.path", "device", "engine", "train.threads", "fleet")
"""Each process sets these for itself."""

ADJUSTABLE_KEYS = (
    "rounds",
    "evaluate.",
    "stop.",
    *(f"round.{key}" for key in ("retries", "wait_for", "deadline", "grace", "rejoin", "patience", "keepalive")),
)
"""These may change when a run is resumed, and may differ between peers."""


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nest(flat: Mapping[str, Any]) -> Tree:
    tree: Tree = {}
    for key, value in flat.items():
        *sections, last = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[last] = value
    return tree


def is_local(key: str, value: Any) -> bool:
    return key in _LOCAL_KEYS and isinstance(value, str) and _LOCAL_KEYS[key](value)


def _flat(config: Config, *, only_given: bool = False) -> Tree:
    return dict(flatten(config.model_dump(mode="json", exclude_unset=only_given)))


def shared_settings(config: Config) -> Tree:
    """By dotted key, with `OWN` in place of code and files."""
    return {
        key: OWN if is_local(key, value) else value for key, value in _flat(config).items() if key not in MACHINE_KEYS
    }


def fixed_settings(config: Config) -> Tree:
    """The shared settings that must stay the same for a whole run."""
    schedule = config.train.schedule
    follows_rounds = (config.privacy and config.privacy.epsilon) or (schedule.kind == "cosine" and not schedule.rounds)
    budgeted = ("rounds",) if follows_rounds else ()
    # A stored run may hold an over_select that has no effect, and must be able to drop it.
    settings = shared_settings(config) | ({"round.over_select": 1.0} if config.round.fraction == 1 else {})
    return {key: value for key, value in settings.items() if key in budgeted or not key.startswith(ADJUSTABLE_KEYS)}


def fingerprints(config: Config) -> dict[str, str]:
    """A hash of each top-level key, so that a mismatch can be named."""
    sections = nest(fixed_settings(config))
    return {key: sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8] for key, value in sections.items()}


def adopt_plan(settings: Mapping[str, Any], local: Config) -> Config:
    """The plan's settings, with this node's own code, files and machine keys filled in."""
    try:
        proposed = Config.model_validate(settings)
    except ValidationError as error:
        raise UsageError(
            f"the coordinator's plan is not valid here; is it another version?\n{explain(error)}"
        ) from None
    if local.privacy and proposed.privacy != local.privacy:  # Its defaults bind too.
        raise UsageError("the coordinator's plan has other privacy settings than this node's, and may not change them")
    planned = _flat(proposed)
    for key, value in planned.items():
        if is_local(key, value) and value != OWN:
            raise UsageError(f"the coordinator's plan names code or a file under '{key}', which a plan may not do")
    planned = {key: value for key, value in planned.items() if key not in MACHINE_KEYS}
    for key, value in _flat(local, only_given=True).items():
        if key in MACHINE_KEYS or (is_local(key, value) and planned.get(key) == OWN):
            planned[key] = value
        elif key != "rounds" and value != {} and planned.get(key) != value:
            raise UsageError(
                f"{key} is {value!r:.80} here but {planned.get(key)!r:.80} in the coordinator's plan. "
                "The plan decides shared settings: remove the local value, or make it match"
            )
    return Config.model_validate(nest(planned))
