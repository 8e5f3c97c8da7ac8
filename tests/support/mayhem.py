"""The real roles and wire on a virtual clock, under crashes, broker restarts and slow disks."""

from functools import partial
from random import Random

from fednode.flow import Pending
from fednode.learning.workshop import LocalWorkshop
from fednode.roles.cast import Cast
from fednode.schemas.config import Config
from fednode.schemas.records import Waiting
from fednode.sim.world import SimulatedHost, World
from fednode.supplied import Supplied
from tests.support.toy import Toy


class SlowHost(SimulatedHost):
    """Work takes a random time, in order, as on a worker thread. A crash loses what has not been done."""

    def __init__(self, world, node):
        super().__init__(world, node)
        self.world, self.node, self.free_at, self.crashed = world, node, 0, False
        world.hosts[node] = self

    def compute(self, work):
        pending = Pending()
        self.free_at = max(self.free_at, self.now()) + self.world.random.random() * 0.02 + 1e-6
        self.after(self.free_at - self.now(), lambda: self.crashed or pending.settle(work))
        return pending

    learn = compute

    def finish(self, outcome):
        if not self.crashed:
            super().finish(outcome)


class Mayhem(World):
    host_type = SlowHost

    def __init__(self, settings, seed=0, **toy):
        config = Config.model_validate({"learner": "(own)", "seed": seed, **settings})
        self.random = Random(seed)
        self.lost = set()
        self.events, self.checkpoints, self.hosts, self.processes = [], {}, {}, {}
        workshop = LocalWorkshop(config, Supplied(learner=partial(Toy, **toy)), None)
        super().__init__(Cast(config, {}, "0"), workshop)
        self.fleet.has_links = True
        self.everyone = ["coordinator"] * (config.mode == "horizontal") + list(config.node_ids)

    def report(self, record):
        if not isinstance(record, Waiting):
            self.events.append(record.model_dump() | {"time": self.timeline.time})

    def save(self, node, checkpoint):
        self.checkpoints[node] = checkpoint

    def finish(self, node, outcome):
        self.outcomes[node] = outcome
        self.timeline.stopped = self.outcomes.keys() >= set(self.everyone) - self.lost

    def start(self, node):
        if self.config.mode != "horizontal" or node == "coordinator":
            reached = self.checkpoints[node].round if node in self.checkpoints else -1
            self.events = [event for event in self.events if event["by"] != node or event["round"] <= reached]
        self.processes[node] = self.connect(
            node, Cast(self.config, self.checkpoints, f"{self.random.getrandbits(48):x}", joined=True)
        )

    def crash(self, node, back_after=None, will_after=0):
        if node in self.outcomes or node not in self.hosts or self.hosts[node].crashed:
            return
        role, link = self.processes[node]
        for session in self.broker.sessions:
            if will_after and session.link.listener is link:
                self.at(will_after, self.broker.publish, *session.will, True)
                session.will = None
        self.hosts[node].crashed = True
        link.close(clean=False)
        role.interrupt()
        if back_after is None:
            self.lost.add(node)
            self.timeline.stopped = self.outcomes.keys() >= set(self.everyone) - self.lost
        else:
            self.at(back_after, self.start, node)

    def restart_broker(self, seconds):
        for session in list(self.broker.sessions):
            session.will = None
            session.link.cut(seconds + self.random.random() * min(seconds, 0.5))
        self.broker.retained.clear()

    def at(self, seconds, action, *arguments):
        self.timeline.after(seconds, partial(action, *arguments))

    def play(self, limit=3000, late=()):
        for node in self.everyone:
            self.at(dict(late).get(node, self.random.random() * 0.1), self.start, node)
        self.at(limit, setattr, self.timeline, "stopped", True)
        self.timeline.run()
        return self

    def of_kind(self, kind, **fields):
        return [event for event in self.events if event["event"] == kind and fields.items() <= event.items()]
