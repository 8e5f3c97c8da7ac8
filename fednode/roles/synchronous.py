"""Synchronous rounds: choose a cohort, wait for its updates, and try again if too few come."""

from itertools import count
from math import ceil

from fednode.algorithms.aggregation import Aggregation
from fednode.algorithms.sampling import cohort_size, draw_cohort
from fednode.errors import RunError
from fednode.roles.canvass import Canvass
from fednode.roles.coordinator import Coordinator
from fednode.roles.hub import list_reasons
from fednode.schemas.messages import Update
from fednode.schemas.records import Chosen
from fednode.wording import counted


class SynchronousCoordinator(Coordinator):
    _fruitless = 0
    """Private rounds in a row in which every chosen node's training raised or diverged."""

    async def play(self) -> None:
        for attempt in count():
            await self.wait_for("to come online", self.limits.min_nodes, self.available)
            cohort, wanted = self.draw(attempt)
            self.host.report(
                Chosen(by=self.node, round=self.round, attempt=attempt, nodes=self.clients.in_order(cohort))
            )
            aggregation = self.aggregation()
            updates, canvass = await self._collect(cohort, wanted, attempt, aggregation)
            useful = sum(update.examples > 0 for update in updates.values())
            if self.recipe.privacy:  # A retry would make the sampling depend on who answered.
                self._check_fruitful(useful, canvass)
                break
            if useful >= self.limits.min_nodes:
                break
            self.try_again(attempt, useful, canvass.dropped.values())
        self.canvasses.clear()
        del canvass  # It holds the last model.
        await self.conclude(aggregation, updates, len(cohort))

    def _check_fruitful(self, useful: int, canvass: Canvass) -> None:
        errors = [dropped for dropped in canvass.dropped.values() if dropped.reason in ("error", "invalid")]
        self._fruitless = 0 if useful else self._fruitless + bool(errors)
        if self._fruitless > min(self.limits.retries, self.config.rounds - 1):
            raise RunError(f"no node could train in {counted(self._fruitless, 'round')}.{list_reasons(errors)}")

    def draw(self, attempt: int) -> tuple[list[str], int]:
        """The cohort, and how many of its updates to take."""
        available = self.available()
        if self.recipe.privacy:
            cohort = [node for node in self.recipe.privacy.sample(self.round) if node in available]
            return cohort, len(cohort)
        members = self.config.node_ids or sorted(available)
        wanted = max(cohort_size(self.limits.fraction, len(members)), self.limits.min_nodes)
        size = min(ceil(round(wanted * self.limits.over_select, 6)), len(available))
        cohort = draw_cohort(members, size, available.__contains__, self.config.seed, self.round, attempt)
        # Asked in node order, answers tend to come in their turn; but a race must favour no id.
        return cohort if size > wanted else self.clients.in_order(cohort), wanted

    async def _collect(
        self, cohort: list[str], wanted: int, attempt: int, aggregation: Aggregation
    ) -> tuple[dict[str, Update], Canvass]:
        self.note_dropouts(cohort, attempt)
        updates: dict[str, Update] = {}
        canvass = await self.ask(self.question("train", attempt), cohort, wanted)
        with self.waiting("to train", lambda: list(canvass.awaited)):
            while letters := await canvass.next_answers():
                updates |= await self.take(canvass, letters, aggregation)
        return updates, canvass
