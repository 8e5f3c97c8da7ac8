"""Asynchronous rounds: a set number of clients train at all times, and each full buffer of updates makes a round."""

from collections import deque
from itertools import count

from fednode.algorithms.fedbuff import FedBuff
from fednode.algorithms.sampling import cohort_size, draw_cohort
from fednode.errors import RunError
from fednode.roles.canvass import Canvass
from fednode.roles.coordinator import Coordinator
from fednode.roles.hub import list_reasons
from fednode.schemas.messages import Update
from fednode.schemas.records import Chosen, Dropped


class BufferedCoordinator(Coordinator):
    """A client whose update waits in the buffer gets no new task, since it cannot know yet that the update counts."""

    async def run(self) -> None:
        self._done: deque[Canvass] = deque()
        await super().run()

    async def play(self) -> None:
        algorithm, clients = self.recipe.algorithm, self.clients
        assert isinstance(algorithm, FedBuff)
        aggregation, attempts, answered = self.aggregation(), count(), 0
        updates: dict[str, Update] = {}
        failures: list[Dropped] = []
        training = cohort_size(self.limits.fraction, len(self.config.node_ids or clients.ready))
        size = algorithm.buffer(training)

        def is_idle(node: str) -> bool:
            return node in clients.ready and node not in self.canvasses and node not in updates

        while sum(update.examples > 0 for update in updates.values()) < size:
            if not self.canvasses:
                await self.wait_for("to come online", len(updates) + 1, lambda: clients.ready.union(updates))
            if (free := training - len(self.canvasses)) > 0:
                attempt, members = next(attempts), self.config.node_ids or sorted(clients.ready)
                await self._dispatch(
                    draw_cohort(members, free, is_idle, self.config.seed, self.round, attempt), attempt
                )
            with self.waiting("to train", lambda: list(self.canvasses)):
                await self.until(lambda: self._done or not self.canvasses)
            if not self._done:
                continue
            canvass = self._done.popleft()
            (node,), letters = canvass.order, await canvass.next_answers()
            answered += 1
            if letters and self.round - canvass.question.round > algorithm.settings.max_staleness:
                canvass.drop(node, "stale")
            elif letters:
                updates.update(await self.take(canvass, letters, aggregation, timed=True))
            del self.canvasses[node]
            failures += canvass.dropped.values()
            if len(failures) > (self.limits.retries + 1) * max(training, size):
                raise RunError(
                    f"round {self.round} lost {len(failures)} updates before its "
                    f"buffer was full.{list_reasons(failures)}"
                )
        await self.conclude(aggregation, updates, answered)

    async def _dispatch(self, nodes: list[str], attempt: int) -> None:
        if nodes:
            self.host.report(Chosen(by=self.node, round=self.round, attempt=attempt, nodes=nodes))
        question = self.question("train", attempt)
        for node in nodes:
            if node in self.clients.ready:
                await self.ask(question, [node], 1, on_done=self._done.append)
