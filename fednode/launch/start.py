"""The four ways to start: simulate, run, coordinate and join."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from fednode.errors import RunError, UsageError, name_some
from fednode.jobs import Engine
from fednode.launch.plan import check_graph, describe
from fednode.launch.request import Request, settle
from fednode.learning.workshop import LocalWorkshop, check_device_data
from fednode.mqtt.address import Broker
from fednode.roles.cast import Cast
from fednode.runs.folder import CONFIG, EVENTS, RunFolder, read_summary
from fednode.runs.journal import read_records
from fednode.runs.recorder import Ending, Recorder
from fednode.schemas.base import COORDINATOR, explain
from fednode.schemas.conditions import NodeIds
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.records import RunSummary
from fednode.schemas.sharing import Tree
from fednode.sim.fleet import Fleet
from fednode.sim.recorded import RecordedWorld
from fednode.sim.replay import ReplayCast, Script


def simulate(request: Request, replay: Sequence[Path] = ()) -> Ending:
    if replay:
        for folder in replay:
            read_summary(folder)
        # The record stands in for all that made nodes miss a round.
        plain: Tree = {"faults": None, "fleet": [], "engine": "sequential", "round": {"deadline": 1e9}}
        request = replace(request, source=request.source or replay[0] / CONFIG, overrides=[plain, *request.overrides])
    config, path = _whole_federation(request, "-replay" if replay else "")
    script = (
        Script(config, (record for folder in replay for record in read_records(folder / EVENTS))) if replay else None
    )
    if script:
        config = config.model_copy(update={"rounds": min(config.rounds, script.rounds)})
    with closing(LocalWorkshop(config, request.supplied, None, simulated=True)) as workshop:
        engine = _first_engine(config, workshop)
        recorder = _open(request, path, config, "simulated", "all", _leaders(config, config.node_ids))
        saved, instance = recorder.folder.checkpoints, secrets.token_hex(6)
        cast = ReplayCast(config, saved, instance, script) if script else Cast(config, saved, instance)
        recorder.summary.bytes_measured = linked = Fleet(config, cast.faults).has_links
        how = "with its links" if linked else "with no links modelled, so bytes are blob sizes and not measured"
        _show_plan(recorder, config, engine, f"simulated, {how}", simulated=True)
        return RecordedWorld(cast, workshop, recorder).play()


def run(request: Request, broker: Broker | None = None, processes: int | None = None) -> Ending:
    from fednode.mqtt.crew import Crew, core_count
    from fednode.mqtt.private_broker import INSTALL_HINT, find_mosquitto, private_broker
    from fednode.mqtt.station import Station

    mosquitto = find_mosquitto()
    if broker is None and mosquitto is None:
        request.watcher.on_notice(f"Mosquitto is not installed ({INSTALL_HINT}), so this run is simulated")
        return simulate(request)
    config, path = _whole_federation(request)
    processes = min(processes or max(1, core_count() // config.train.threads), len(config.node_ids))
    with ExitStack() as stack:
        workshop = stack.enter_context(closing(LocalWorkshop(config, request.supplied, None)))
        engine, guard = _first_engine(config, workshop), None
        if broker is None:
            broker, guard = stack.enter_context(private_broker(str(mosquitto)))
        recorder = _open(request, path, config, "mqtt", "all", _leaders(config, config.node_ids))
        cast = _cast(config, recorder)
        crew = stack.enter_context(closing(Crew(broker, cast, workshop, recorder, processes)))
        where = f"{'a private Mosquitto at ' if guard else ''}{broker}, with the nodes in {processes} process(es)"
        _show_plan(recorder, config, engine, where)
        station = Station(broker, cast, [COORDINATOR] if config.mode == "horizontal" else [], workshop, recorder)
        crew.report_to(station)
        if guard:
            station.fail_if(
                lambda: guard.poll() is not None, RunError("the private Mosquitto died; go on with --resume")
            )
        station.run()
        crew.close()
        outcomes = crew.outcomes | station.outcomes
        ordered = {node: outcomes[node] for node in (COORDINATOR, *config.node_ids) if node in outcomes}
        return recorder.close(ordered, station.failure, interrupted=station.interrupted)


def coordinate(request: Request, broker: Broker) -> Ending:
    config, path = request.resolve("-coordinator")
    config = settle(config, request.supplied)
    if config.mode != "horizontal":
        raise UsageError("a decentralized federation has no coordinator; start each peer with: fednode join CONFIG")
    recorder = _open(request, path, config, "mqtt", COORDINATOR, [COORDINATOR])
    return _attend(
        broker, _cast(config, recorder), [COORDINATOR], LocalWorkshop(config, request.supplied, ()), recorder
    )


def join(request: Request, broker: Broker, ids: str | int | Sequence[str | int]) -> Ending:
    try:
        nodes: Sequence[str] = TypeAdapter(NodeIds).validate_python(ids)
    except ValidationError as error:
        raise UsageError(f"--node: {explain(error, most=1).removeprefix('0: ')}") from None
    if len(set(nodes)) < len(nodes):
        raise UsageError("--node names a node twice")
    if len(nodes) > 1 and request.supplied.device_data is not None:
        raise UsageError("--data is one device's own, so it needs a single --node")
    config, path = request.resolve(f"-node-{nodes[0]}")
    if peers := config.mode == "decentralized":
        config = settle(config, request.supplied)
        check_graph(config)
        check_device_data(config, request.supplied)
        if strangers := sorted(set(nodes).difference(config.node_ids)):
            raise UsageError(
                f"--node: '{strangers[0]}' is not one of the nodes, which are {name_some(config.node_ids)}"
            )
    elif request.source is None and "name" not in config.model_fields_set:
        from fednode.launch.discovery import find_federation

        config = config.model_copy(update={"name": find_federation(broker, request.watcher)})
        path = request.out or replace(request, overrides=[{"name": config.name}]).resolve(f"-node-{nodes[0]}")[1]
    recorder = _open(request, path, config if peers else None, "mqtt", ",".join(nodes), nodes if peers else ())
    return _attend(
        broker, _cast(config, recorder, joined=True), nodes, LocalWorkshop(config, request.supplied, nodes), recorder
    )


def _attend(broker: Broker, cast: Cast, nodes: Sequence[str], workshop: LocalWorkshop, recorder: Recorder) -> Ending:
    from fednode.mqtt.station import Station

    shown: list[Config] = []

    def on_engine(config: Config, engine: Engine) -> None:
        if config not in shown:
            shown.append(config)
            recorder.folder.write_config(config)
            who = "the coordinator" if nodes[0] == COORDINATOR else f"node {name_some(nodes)}"
            _show_plan(recorder, config, engine, f"{broker}, as {who}")

    station = Station(broker, cast, nodes, workshop, recorder)
    station.on_engine = on_engine
    with closing(workshop):
        station.run()
    outcomes = {node: station.outcomes[node] for node in nodes if node in station.outcomes}
    return recorder.close(outcomes, station.failure, interrupted=station.interrupted)


def _whole_federation(request: Request, suffix: str = "") -> tuple[Config, Path]:
    config, path = request.resolve(suffix, example=True)
    if config.nodes == "open" or config.data.source == ON_NODES:
        key = "nodes: open" if config.nodes == "open" else "data.source: nodes"
        raise UsageError(
            f"{key} is for devices that join one by one, with `fednode coordinator` and `fednode join`. "
            "On one machine, give a node count, or a folder with a file for each node as data.source"
        )
    config = settle(config, request.supplied)
    check_graph(config)
    return config, path


def _first_engine(config: Config, workshop: LocalWorkshop) -> Engine:
    """Loads the data and the model, so that mistakes in them show before anything is started."""
    engine = workshop.engine(config, None if config.mode == "horizontal" else config.node_ids[0], None)
    if config.mode == "decentralized" and (empty := [node for node in config.node_ids if engine.examples(node) == 0]):
        raise UsageError(f"peer {name_some(empty)} has no examples, and every peer must train; change the partition")
    return engine


def _leaders(config: Config, nodes: Sequence[str]) -> Sequence[str]:
    return [COORDINATOR] if config.mode == "horizontal" else nodes


def _open(
    request: Request,
    path: Path,
    config: Config | None,
    transport: Literal["mqtt", "simulated"],
    hosts: str,
    leaders: Sequence[str],
) -> Recorder:
    summary = RunSummary(status="running", transport=transport, hosts=hosts)
    return Recorder(RunFolder(path, summary, config, resume=request.resume), summary, leaders, request.watcher)


def _cast(config: Config, recorder: Recorder, *, joined: bool = False) -> Cast:
    cast = Cast(config, recorder.folder.checkpoints, secrets.token_hex(6), joined=joined)
    recorder.folder.checkpoints.clear()
    return cast


def _show_plan(recorder: Recorder, config: Config, engine: Engine, where: str, *, simulated: bool = False) -> None:
    lines = describe(config, engine, simulated=simulated) | {"transport": where}
    if recorder.round:
        lines["resuming"] = f"after round {recorder.round}"
    recorder.watcher.on_plan(config, lines, recorder.round)
