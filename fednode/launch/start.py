"""The four ways to start: simulate, run, coordinate and join."""

import secrets
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fednode.errors import RunError, UsageError, name_some
from fednode.jobs import Described
from fednode.launch.baselines import as_played
from fednode.launch.collector import calm_collector
from fednode.launch.plan import check_graph
from fednode.launch.request import Request, settle
from fednode.launch.session import Session
from fednode.learning.workshop import LocalWorkshop, check_device_data
from fednode.mqtt.address import Broker
from fednode.processes import core_count
from fednode.roles.cast import Cast
from fednode.runs.folder import CONFIG, EVENTS, read_summary
from fednode.runs.journal import read_records
from fednode.runs.recorder import Ending
from fednode.schemas.base import COORDINATOR, EVERYONE
from fednode.schemas.conditions import Faults
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.sharing import Tree
from fednode.sim.recorded import RecordedWorld
from fednode.sim.replay import ReplayCast, Script
from fednode.wording import counted


def simulate(request: Request, replay: Sequence[Path] = ()) -> Ending:
    if replay:
        for folder in replay:
            read_summary(folder)
        plain: Tree = {"fleet": [], "engine": "sequential", "round": {"deadline": 1e9}}
        request = replace(request, source=request.source or replay[0] / CONFIG, overrides=[plain, *request.overrides])
    config, path = _whole_federation(request, "-replay" if replay else "", simulated=True)
    script = None
    if replay:
        config = config.model_copy(update={"faults": Faults.model_validate(Script.attacks_only(config.faults))})
        script = Script(config, (record for folder in replay for record in read_records(folder / EVENTS)))
    played = as_played(config)
    if script and script.rounds < config.rounds:
        config = played = script.shortened(config)
    with Session(request) as session:
        workshop = LocalWorkshop(config, request.supplied, None, simulated=True, shared_machine=request.shared_machine)
        session.enter_context(closing(workshop))
        engine = _first_engine(played, workshop)
        recorder = session.open(path, config, "simulated", EVERYONE, _leaders(played))
        saved, instance = recorder.folder.checkpoints, secrets.token_hex(6)
        cast = ReplayCast(played, saved, instance, script) if script else Cast(played, saved, instance)
        world = RecordedWorld(cast, workshop, recorder)
        recorder.summary.bytes_measured = linked = world.fleet.has_links
        how = "with its links" if linked else "with no links modelled, so bytes are blob sizes and not measured"
        session.introduce(played, workshop, engine, f"simulated, {how}")
        with calm_collector():
            return world.play()


def run(request: Request, broker: Broker | None = None, processes: int | None = None) -> Ending:
    from fednode.mqtt.crew import Crew
    from fednode.mqtt.private_broker import INSTALL_HINT, find_mosquitto, private_broker
    from fednode.mqtt.station import Station

    mosquitto = find_mosquitto()
    if broker is None and mosquitto is None:
        request.watcher.on_notice(f"Mosquitto is not installed ({INSTALL_HINT}), so this run is simulated")
        return simulate(request)
    config, path = _whole_federation(request)
    processes = min(processes or max(1, core_count() // config.train.threads), len(config.node_ids))
    with Session(request) as session:
        workshop = session.enter_context(closing(LocalWorkshop(config, request.supplied, None)))
        engine, guard = _first_engine(config, workshop), None
        if broker is None:
            broker, guard = session.enter_context(private_broker(str(mosquitto)))
        recorder = session.open(path, config, "mqtt", EVERYONE, _leaders(config))
        where = "a private Mosquitto at " * bool(guard) + f"{broker}, with the nodes in {counted(processes, 'process')}"
        cast, overview = session.cast(config), session.overview(config, workshop)
        crew = session.enter_context(closing(Crew(broker, cast, workshop, recorder, overview, processes)))
        session.introduce(config, workshop, engine, where)  # After the fork, as it may start threads.
        station = Station(broker, cast, [COORDINATOR] if config.coordinated else [], workshop, recorder)
        station.overview = overview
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
    _check_own_data(request)
    config, path = request.resolve("-coordinator")
    config = settle(config, request.supplied)
    if config.mode != "vertical" and request.supplied.device_data is not None:
        raise UsageError("--data gives the coordinator its labels in vertical mode; for a test set, use data.test")
    if not config.coordinated:
        raise UsageError("a decentralized federation has no coordinator; start each peer with: fednode join CONFIG")
    with Session(request) as session:
        session.open(path, config, "mqtt", COORDINATOR, [COORDINATOR])
        return _attend(
            session, broker, session.cast(config), [COORDINATOR], LocalWorkshop(config, request.supplied, ())
        )


def join(request: Request, broker: Broker, nodes: Sequence[str]) -> Ending:
    if len(set(nodes)) < len(nodes):
        raise UsageError("--node names a node twice")
    if len(nodes) > 1 and request.supplied.device_data is not None:
        raise UsageError("--data is one device's own, so it needs a single --node")
    _check_own_data(request)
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
    with Session(request) as session:
        session.open(path, config if peers else None, "mqtt", ",".join(nodes), nodes if peers else ())
        return _attend(
            session, broker, session.cast(config, joined=True), nodes, LocalWorkshop(config, request.supplied, nodes)
        )


def _check_own_data(request: Request) -> None:
    """It is read only once the plan is known, which may be hours away."""
    if isinstance(path := request.supplied.device_data, Path):
        from fednode.data.files import check_exists

        check_exists(path)


def _attend(session: Session, broker: Broker, cast: Cast, nodes: Sequence[str], workshop: LocalWorkshop) -> Ending:
    from fednode.mqtt.station import Station

    shown: list[Config] = []

    def on_ready(config: Config, engine: Described) -> None:
        if config not in shown:
            shown.append(config)
            session.recorder.folder.write_config(config)
            who = "the coordinator" if nodes[0] == COORDINATOR else f"node {name_some(nodes)}"
            station.overview = session.introduce(config, workshop, engine, f"{broker}, as {who}")

    station = Station(broker, cast, nodes, session.enter_context(closing(workshop)), session.recorder)
    station.on_ready = on_ready
    station.run()
    outcomes = {node: station.outcomes[node] for node in nodes if node in station.outcomes}
    return session.recorder.close(outcomes, station.failure, interrupted=station.interrupted)


def _whole_federation(request: Request, suffix: str = "", *, simulated: bool = False) -> tuple[Config, Path | str]:
    config, path = request.resolve(suffix, example=True, simulated=simulated)
    if config.nodes == "open" or config.data.source == ON_NODES:
        key = "nodes: open" if config.nodes == "open" else "data.source: nodes"
        raise UsageError(
            f"{key} is for devices that join one by one, with `fednode coordinator` and `fednode join`. "
            "On one machine, give a node count, or a folder with a file for each node as data.source"
        )
    config = settle(config, request.supplied, simulated=simulated, remember=request.shared_machine)
    check_graph(config)
    return config, path


def _first_engine(config: Config, workshop: LocalWorkshop) -> Described:
    """Loads the data and the model, so that mistakes in them show before anything is started."""
    if config.mode == "vertical":
        for node in config.node_ids:
            workshop.bottom(config, node)
        return workshop.top(config)
    engine = workshop.engine(config, None if config.mode == "horizontal" else config.node_ids[0], None)
    if config.mode == "decentralized" and (empty := [node for node in config.node_ids if engine.examples(node) == 0]):
        raise UsageError(f"peer {name_some(empty)} has no examples, and every peer must train; change the partition")
    return engine


def _leaders(config: Config) -> Sequence[str]:
    return [COORDINATOR] if config.coordinated else config.node_ids
