"""What a user asked for, and the configuration and folder that it comes to."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from fednode.algorithms.catalog import build_algorithm
from fednode.errors import UsageError, name_some
from fednode.runs.config_file import build_config, read_layer
from fednode.runs.folder import CONFIG, SUMMARY, check_unclaimed, default_path, newest_whole_run
from fednode.runs.recorder import Watcher
from fednode.schemas.combinations import check_combination
from fednode.schemas.config import Config
from fednode.schemas.sharing import Tree
from fednode.supplied import Supplied

DEFAULT_EXAMPLE = "digits"
_rosters: dict[str, tuple[str, ...] | None] = {}
"""Finding a roster reads the data, which a process that runs many simulations has kept."""


@dataclass(frozen=True)
class Request:
    source: str | Path | None = None
    """A configuration file, or a bundled example's name."""
    overrides: Sequence[Tree] = ()
    out: Path | None = None
    resume: bool = False
    supplied: Supplied = field(default_factory=Supplied)
    watcher: Watcher = field(default_factory=Watcher)
    dashboard: bool = False
    aftermath: ExitStack | None = None
    """Holds the dashboard open past the run's end."""
    tensorboard: bool = False
    shared_machine: bool = False
    """This is one of many runs in a row, beside others: keep to one core, and keep the data loaded."""
    resumes_newest: bool = False
    """A resumed run that names no experiment is the newest of any name. Not so in a program, which is run again."""

    def resolve(self, suffix: str = "", *, example: bool = False, simulated: bool = False) -> tuple[Config, Path | str]:
        """The configuration, and the run's folder or the name for a new one.

        With `example` and no source, a resumed run has its folder's configuration, and a new one has digits.
        """
        base = self._base(example=example)
        config = build_config([base, *self.overrides])
        if not self.resume and self.out is None:
            return config, config.name + suffix
        recalls = self.resume and example and self.source is None
        # A run lets its paths change, so the newest would take another experiment's data for its own.
        other_data = not base
        named = self.out is not None or other_data or any("name" in layer for layer in self.overrides)
        newest = newest_whole_run(simulated=simulated) if recalls and self.resumes_newest and not named else None
        path = self.out or newest or default_path(config.name + suffix, resume=True)
        check_unclaimed(path, resume=self.resume)
        if recalls and (path / SUMMARY).exists() and (path / CONFIG).exists():
            config = build_config([read_layer(path / CONFIG), *self.overrides])
        return config, path

    def _base(self, *, example: bool) -> Tree:
        if self.source is not None:
            return read_layer(self.source)
        # The example's settings suit its own data only.
        own = self.supplied.data is not None or any(
            layer.get("learner") or layer.get("mode") == "vertical" or "source" in (layer.get("data") or ())
            for layer in self.overrides
        )
        return read_layer(DEFAULT_EXAMPLE) if example and not own else {}


def settle(config: Config, supplied: Supplied, *, simulated: bool = False, remember: bool = False) -> Config:
    """Fills in the nodes where the data decides them, and refuses what cannot work."""
    if config.mode == "vertical":
        named = config.vertical.columns and "nodes" not in config.model_fields_set
        config = config.model_copy(update={"nodes": tuple(config.vertical.columns)}) if named else config
    elif not config.learner:
        from fednode.data.load import loading_key, roster_of

        key = loading_key(config)
        roster = _rosters[key] if remember and key in _rosters else roster_of(config, supplied)
        if remember:
            _rosters[key] = roster
        if roster is not None:
            asked = config.nodes if "nodes" in config.model_fields_set else None
            if asked is not None and asked != len(roster) and set(config.node_ids) != set(roster):
                raise UsageError(
                    f"the data has {len(roster)} nodes ({name_some(roster)}), which "
                    "is not what `nodes` says; remove that key"
                )
            config = config.model_copy(update={"nodes": roster})
    check_combination(config, simulated=simulated)
    if config.mode != "vertical":
        build_algorithm(config, supplied.algorithm)
    return config
