"""A whole federation on a virtual clock: the roles, and the host that each of them sees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from fednode.flow import Pending, at_once
from fednode.jobs import Described
from fednode.roles.cast import Cast
from fednode.roles.client import Client, check_layout
from fednode.roles.coordinator import Coordinator
from fednode.roles.host import Checkpoint, Outcome, Workshop
from fednode.roles.member import Member
from fednode.roles.role import Role
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import Record
from fednode.sim.batcher import Batcher
from fednode.sim.broker import MemoryBroker, MemoryLink
from fednode.sim.direct import DirectPost, Exchange
from fednode.sim.fleet import DEFAULT_SPEED, Fleet
from fednode.sim.timeline import Timeline
from fednode.wire.codecs.coder import Coder, Passthrough
from fednode.wire.layout import Part
from fednode.wire.letters import Blob
from fednode.wire.mailroom import Mailroom
from fednode.wire.shaping import ShapedLink

T = TypeVar("T")


class SimulatedHost:
    def __init__(self, world: "World", node: str) -> None:
        self._world, self._node = world, node
        self.workshop = world.workshop
        self.now, self.after = world.timeline.now, world.timeline.after
        self.train, self.score = world.batcher.train, world.batcher.score
        self.report = world.report

    compute = learn = staticmethod(at_once)

    def configure(self, config: Config) -> None:
        """Links are shaped from the start."""

    def introduce(self, config: Config, subject: Described) -> None:
        """A simulation has shown its plan before it starts."""

    def coder(self, config: Config, parts: Sequence[Part]) -> Coder:
        return (
            Passthrough(parts) if config.codec.exact and not self._world.fleet.has_links else Coder(config.codec, parts)
        )

    def pace(self, examples: int) -> Pending[None]:
        done: Pending[None] = Pending()
        self.after(examples / (self._world.fleet.speed(self._node) or DEFAULT_SPEED), lambda: done.resolve(None))
        return done

    def spill(self, blob: Blob) -> Pending[Blob]:
        return self.compute(lambda: blob)

    def save(self, checkpoint: Checkpoint) -> Pending[None]:
        return self.compute(lambda: self._world.save(self._node, checkpoint))

    def finish(self, outcome: Outcome) -> None:
        self._world.finish(self._node, outcome)


class World:
    """Subclasses say where records and checkpoints go."""

    host_type = SimulatedHost

    def __init__(self, cast: Cast, workshop: Workshop, start_time: float = 0) -> None:
        self.cast, self.config, self.workshop = cast, cast.config, workshop
        self.timeline = Timeline(start_time)
        self.fleet = Fleet(self.config, cast.faults)
        self.batcher = Batcher(self.timeline, self.fleet)
        self.broker = MemoryBroker(self.timeline)
        self.outcomes: dict[str, Outcome] = {}
        self._running = {COORDINATOR} if self.config.coordinated else set(self.config.node_ids)
        self._clients: dict[str, Member] = {}

    def report(self, record: Record) -> None:
        raise NotImplementedError

    def save(self, node: str, checkpoint: Checkpoint) -> None:
        raise NotImplementedError

    def finish(self, node: str, outcome: Outcome) -> None:
        self.outcomes[node] = outcome
        self._running.discard(node)
        if not self._running:
            self.timeline.stopped = True
        elif outcome.error and outcome.error.exit_status == 2:  # A mistake in the set-up, which others would wait on.
            raise outcome.error

    def run(self) -> None:
        config = self.config
        if self.fleet.has_links:
            for node in (*self._running.intersection([COORDINATOR]), *config.node_ids):
                self.connect(node, self.cast)
        else:
            self._exchange = Exchange(self.timeline, self._summon)
            for node in (COORDINATOR,) if config.mode == "horizontal" else config.node_ids:
                role = self.cast.role(node, self.host_type(self, node), DirectPost(self._exchange, node))
                role.start()
            if config.mode == "horizontal":
                self._enrol_all(role)
        self.timeline.run()
        for node, client in self._clients.items():
            if client.outcome.model is not None:
                self.outcomes[node] = client.outcome

    def connect(self, node: str, cast: Cast) -> tuple[Role, ShapedLink]:
        link = ShapedLink(MemoryLink(self.broker), self.timeline)
        if node != COORDINATOR:
            link.reshape(self.fleet.shape(node), self.config.seed, node)
        role = cast.role(node, self.host_type(self, node), Mailroom(node, self.config.name, link, self.timeline))
        if isinstance(role, Member):
            self._clients[node] = role
        role.start()
        return role, link

    def _enrol_all(self, coordinator: Role) -> None:
        """Clients that do not exist yet count as online and ready."""
        assert isinstance(coordinator, Coordinator)
        self._coordinator = coordinator
        ready = self.cast.status.model_copy(update={"plan": coordinator.status.instance})
        for node in self.config.node_ids:
            coordinator.on_status(node, ready)

    def _summon(self, node: str) -> None:
        post = DirectPost(self._exchange, node)
        post.recipient = client = self.cast.role(node, self.host_type(self, node), post)
        status = self._coordinator.status
        assert isinstance(client, Client)
        assert status.run
        recipe = self._coordinator.recipe
        if self.config.learner:
            engine = self.workshop.engine(self.config, node, None)
            check_layout(engine, node, recipe.engine.layout.spec)
            recipe = replace(recipe, engine=engine)
        client.brief(recipe)
        client.enlist(status.run, status.instance, self.cast.faults)
        self._clients[node] = client
