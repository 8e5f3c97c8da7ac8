"""Federations from Python. Every configuration key is a keyword, and objects may stand where files would."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fednode.display import Display
from fednode.errors import UsageError
from fednode.launch import start
from fednode.launch.objects import split_settings
from fednode.launch.request import Request
from fednode.mqtt.access import Access, resolve
from fednode.runs.recorder import Ending
from fednode.runs.stored import StoredRun
from fednode.runs.tally import Row
from fednode.schemas.records import RunSummary
from fednode.supplied import Supplied
from fednode.wire.layout import Array

if TYPE_CHECKING:
    from torch import nn

    from fednode.report.figures.figure import Figure

File = str | PathLike[str]


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run. Models are read from its folder when they are first asked for."""

    _stored: StoredRun
    history: list[Row]
    """A row for each round, as in `metrics.csv`."""

    @property
    def path(self) -> Path:
        return self._stored.path

    @property
    def summary(self) -> RunSummary:
        return self._stored.summary

    @cached_property
    def weights(self) -> dict[str, Array]:
        """The final model as arrays, which is all that a learner's run has."""
        return self._stored.weights()

    @cached_property
    def model(self) -> "nn.Module":
        """The final model, in eval mode. In decentralized mode, the mean of the peers'."""
        return self._module(None, best=False)

    @cached_property
    def best_model(self) -> "nn.Module":
        return self._module(None, best=True)

    def node_model(self, node: str | int, *, best: bool = False) -> "nn.Module":
        """A peer's own model, or a client's with its local tensors."""
        return self._module(str(node), best=best)

    def evaluate(self, data: Any) -> dict[str, float]:
        """Scores a file, a Dataset, an `(x, y)` pair or a DataFrame, with the run's scaling and classes."""
        from fednode.learning.applying import evaluate

        return dict(evaluate(self._stored, self.model, data)[0].metrics)

    def predict(self, data: Any) -> Array:
        """Classes, as numbers or names, or targets in their own units."""
        from fednode.learning.applying import predict

        return predict(self._stored, self.model, data).values

    def plot(self, figure: str = "accuracy") -> "Figure":
        from fednode.report import plot

        return plot(self.path, figure)

    def _module(self, node: str | None, *, best: bool) -> "nn.Module":
        from fednode.learning.applying import trained_module

        return trained_module(self._stored, node, best=best)

    def __repr__(self) -> str:
        return f"Result({str(self.path)!r}, rounds={self.summary.rounds}, metrics={self.summary.metrics})"


def simulate(
    config: File | Mapping[str, Any] | None = None,
    *,
    out: File | None = None,
    resume: bool = False,
    replay: File | Sequence[File] = (),
    progress: bool = True,
    dashboard: bool = False,
    tensorboard: bool = False,
    **settings: Any,
) -> Result:
    """Runs a federation in this program, on a virtual clock."""
    folders = [Path(replay)] if isinstance(replay, str | PathLike) else [Path(folder) for folder in replay]
    request = replace(_request(config, settings, out, resume), dashboard=dashboard, tensorboard=tensorboard)
    return _launch(lambda request: start.simulate(request, folders), request, progress)


def run(
    config: File | Mapping[str, Any] | None = None,
    *,
    broker: str | Sequence[str] | Access | None = None,
    processes: int | None = None,
    out: File | None = None,
    resume: bool = False,
    progress: bool = True,
    dashboard: bool = False,
    tensorboard: bool = False,
    **settings: Any,
) -> Result:
    """Runs a whole federation on this machine, over a private Mosquitto or over `broker`."""
    address = _access(broker, None).broker if broker else None
    request = replace(_request(config, settings, out, resume), dashboard=dashboard, tensorboard=tensorboard)
    return _launch(lambda request: start.run(request, address, processes), request, progress)


def coordinate(
    config: File | Mapping[str, Any] | None = None,
    *,
    broker: str | Sequence[str] | Access | None = None,
    credentials: File | None = None,
    labels: Any = None,
    out: File | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Coordinates devices that join. In vertical mode, `labels` is its file or DataFrame of ids and labels."""
    access = _access(broker, credentials)
    access.require("coordinator")
    request = _holding(_request(config, settings, out, resume, access), labels)
    return _launch(lambda request: start.coordinate(request, access.broker), request, progress)


def join(
    config: File | Mapping[str, Any] | None = None,
    *,
    broker: str | Sequence[str] | Access | None = None,
    credentials: File | None = None,
    node: str | int | Sequence[str | int] | None = None,
    data: Any = None,
    out: File | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Takes part as a device. `data` is its own file or examples, or else the `data` section as a dict."""
    access = _access(broker, credentials)
    nodes = access.choose_nodes(node)
    section = isinstance(data, Mapping)
    request = _request(config, settings | ({"data": data} if section else {}), out, resume, access)
    request = request if section else _holding(request, data)
    return _launch(lambda request: start.join(request, access.broker, nodes), request, progress)


def load(path: File, **objects: Any) -> Result:
    """A finished run, from its folder. Give it again whatever the run was given as objects, such as `model=Net`."""
    layers, supplied = split_settings(objects)
    stored = StoredRun(Path(path), layers, supplied)
    return Result(stored, stored.history())


def _access(broker: str | Sequence[str] | Access | None, credentials: File | None) -> Access:
    return (
        broker
        if isinstance(broker, Access)
        else resolve(broker, credentials=Path(credentials) if credentials else None)
    )


def _request(
    config: File | Mapping[str, Any] | None,
    settings: Mapping[str, Any],
    out: File | None,
    resume: bool,
    access: Access | None = None,
) -> Request:
    if not isinstance(config, str | PathLike | Mapping | None):
        raise UsageError(f"the first argument is a configuration, not a {type(config).__name__}; name it, as in model=")
    source = None if isinstance(config, Mapping | None) else config if isinstance(config, str) else Path(config)
    layers, supplied = split_settings(config if isinstance(config, Mapping) else {}, settings)
    layers = access.layers(source, layers) if access else layers
    return Request(source, layers, Path(out) if out else None, resume, supplied)


def _holding(request: Request, data: Any) -> Request:
    own = Path(data) if isinstance(data, str | PathLike) else data
    return replace(request, supplied=replace(request.supplied, device_data=own))


def _launch(begin: Callable[[Request], Ending], request: Request, progress: bool) -> Result:
    with Display() as display:
        ending = begin(replace(request, watcher=display) if progress else request)
        if progress:
            display.on_ending(ending)
    if ending.error:
        raise ending.error
    if ending.summary.status == "interrupted":
        raise KeyboardInterrupt
    code = Supplied(model=request.supplied.model, loss=request.supplied.loss, metrics=request.supplied.metrics)
    return Result(StoredRun(ending.path.resolve(), (), code), ending.history)
