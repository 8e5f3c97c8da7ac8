"""A run's folder: claims it, checks what it holds against what is asked, and names its files."""

import json
import re
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fednode.errors import UsageError, check_format, one_line
from fednode.roles.host import Checkpoint
from fednode.runs.checkpoints import load_checkpoints
from fednode.runs.config_file import as_yaml, build_config, read_layer
from fednode.runs.files import write_text
from fednode.runs.models import BEST, DESCRIPTION, MODEL
from fednode.schemas.base import EVERYONE
from fednode.schemas.config import Config
from fednode.schemas.records import FORMAT, RunSummary
from fednode.schemas.sharing import fixed_settings

CONFIG, EVENTS, METRICS, SUMMARY, CHECKPOINTS = (
    "config.yaml",
    "events.jsonl",
    "metrics.csv",
    "summary.json",
    "checkpoint",
)
_NAMES = (CONFIG, EVENTS, METRICS, SUMMARY, MODEL, BEST, DESCRIPTION, "nodes", "best")
LOCK_SECONDS = 3


def default_path(name: str, *, resume: bool) -> Path:
    """`runs/NAME`, then `runs/NAME.2` and so on: the next that is free, or to resume, the last that is not."""
    runs = Path("runs")
    taken = [
        int(found[1] or 1)
        for path in runs.glob(f"{name}*")
        if (found := re.fullmatch(rf"{re.escape(name)}(?:\.(\d+))?", path.name))
    ]
    number = max(taken, default=1) if resume else max(taken, default=0) + 1
    return runs / (name if number == 1 else f"{name}.{number}")


def newest_whole_run(*, simulated: bool) -> Path | None:
    """Of those under `runs/` that `simulate` made, or else `run`."""
    for file in sorted(Path("runs").glob(f"*/{SUMMARY}"), key=lambda file: file.stat().st_mtime, reverse=True):
        with suppress(UsageError):
            summary = read_summary(file.parent)
            if summary.hosts == EVERYONE and (summary.transport == "simulated") == simulated:
                return file.parent
    return None


def _claim(name: str) -> Path:
    """A new default folder. Making it decides between processes that start together."""
    while True:
        path = default_path(name, resume=False)
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            path.mkdir()
            return path


def checkpoint_path(path: Path, owner: str) -> Path:
    return path / CHECKPOINTS / f"{owner}.safetensors"


def read_summary(path: Path) -> RunSummary:
    file = path / SUMMARY
    if not file.is_file():
        raise UsageError(f"{path} is not a run's folder: it has no {SUMMARY}")
    try:
        stored = json.loads(file.read_bytes())
        check_format(file, stored["format"], FORMAT)
        return RunSummary.model_validate(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{file} is damaged: {one_line(error):.200}") from None


def check_unclaimed(path: Path, *, resume: bool) -> None:
    if (path / SUMMARY).exists():
        if not resume:
            raise UsageError(f"{path} already holds a run. Add --resume to go on with it, or choose another --out")
    elif clash := next((name for name in _NAMES if (path / name).exists()), None):
        raise UsageError(f"{path} holds no run, but a run would overwrite its {clash}; choose another --out")


class RunFolder:
    def __init__(self, place: Path | str, summary: RunSummary, config: Config | None, *, resume: bool) -> None:
        """A name as `place` asks for a new default folder. `config` is None for a client without its plan."""
        self._existed = isinstance(place, Path) and place.exists()
        path = place if isinstance(place, Path) else Path("runs")
        try:
            self.path = path = place if isinstance(place, Path) else _claim(place)
            check_unclaimed(path, resume=resume)
            self._lock = FileLock(path / CHECKPOINTS / ".lock", thread_local=False)
            self._lock.acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise UsageError(f"another process is using {path}; stop it, or choose another --out") from None
        except OSError as error:
            raise UsageError(f"cannot use {path} as --out: {error.strerror}") from None
        try:
            check_unclaimed(path, resume=resume)
            self.fresh = not (path / SUMMARY).exists()
            if not self.fresh:
                self._check_same_kind(read_summary(path), summary)
            self.checkpoints: dict[str, Checkpoint] = load_checkpoints(path / CHECKPOINTS)
            if config:
                self._check_config(config)
            for leftover in (path / CHECKPOINTS).glob(".tmp*"):  # Of a write that a crash cut short.
                leftover.unlink()
            self.write_summary(summary)
            if config:
                self.write_config(config)
        except BaseException:
            self.release()
            raise

    def _check_same_kind(self, stored: RunSummary, asked: RunSummary) -> None:
        if stored.transport != asked.transport:
            command = "fednode simulate" if stored.transport == "simulated" else "the command that started it"
            raise UsageError(f"the run in {self.path} has transport '{stored.transport}'; resume it with {command}")
        if stored.hosts != asked.hosts:
            raise UsageError(
                f"the run in {self.path} hosted {stored.hosts:.80}, not {asked.hosts:.80}; resume it as it was started"
            )

    def _check_config(self, config: Config) -> None:
        if not self.checkpoints or not (self.path / CONFIG).exists():
            return
        before, now = fixed_settings(build_config([read_layer(self.path / CONFIG)])), fixed_settings(config)
        for key in {**before, **now}:
            if before.get(key) != now.get(key):
                raise UsageError(
                    f"cannot resume {self.path}: {key} was {before.get(key)!r:.80}, and is now {now.get(key)!r:.80}. "
                    "Change it back, or start a new run with another --out"
                )
        if (reached := max(saved.round for saved in self.checkpoints.values())) > config.rounds:
            raise UsageError(
                f"the run in {self.path} is already at round {reached}, so rounds cannot be {config.rounds}"
            )

    def write_config(self, config: Config) -> None:
        write_text(self.path / CONFIG, as_yaml(config, self.path))

    def write_summary(self, summary: RunSummary) -> None:
        write_text(self.path / SUMMARY, summary.model_dump_json(indent=2) + "\n")

    def discard_if_unused(self) -> bool:
        """Takes back a start that failed before there was anything to resume, so that the command can be repeated."""
        if not self.fresh or any((self.path / CHECKPOINTS).glob("*.safetensors")):
            return False
        for name in (CONFIG, EVENTS, METRICS, SUMMARY, f"{CHECKPOINTS}/.lock"):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            (self.path / CHECKPOINTS).rmdir()
            if not self._existed:
                self.path.rmdir()
        return True

    def release(self) -> None:
        self._lock.release()
