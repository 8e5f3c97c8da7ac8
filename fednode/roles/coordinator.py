"""The coordinator in horizontal mode: takes in updates, and publishes, scores and saves each round's model."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from fednode.algorithms.aggregation import Aggregate, Aggregation, PrivateAggregation
from fednode.algorithms.base import Vector
from fednode.algorithms.soundness import find_flaw
from fednode.errors import UsageError
from fednode.flow import Pending
from fednode.roles.canvass import Canvass, Question
from fednode.roles.host import Checkpoint
from fednode.roles.hub import Hub
from fednode.roles.keeper import Keeper
from fednode.roles.scoring import accuracy_spread, is_scored, pool
from fednode.schemas.data import ON_NODES
from fednode.schemas.messages import (
    Update,
)
from fednode.schemas.records import NodeTrained, RoundEnded
from fednode.wire.editions import Published
from fednode.wire.layout import Weights
from fednode.wire.letters import Letter, Refusal, intact


class Coordinator(Hub):
    async def run(self) -> None:
        self._keeper = keeper = Keeper(
            self, self.config, Checkpoint(self.round, self.restored) if self.restored else None
        )
        await self._set_up()
        self._traffic = replace(self.post.traffic)
        while self._has_rounds_left():
            self.round += 1
            self.show_progress()
            await self.play()
        for canvass in set(self.canvasses.values()):
            canvass.withdraw()
        await self._closed
        if self.round < self.config.rounds:
            self.notice(f"Stopping after round {self.round}: {keeper.best.reason_to_stop()}")
        elif (target := self.config.stop.target) is not None and not keeper.best.reason_to_stop():
            self.notice(f"The target of {target:g} was not reached; go on with --resume and more rounds")
        await keeper.hand_over()
        if takers := self.takers():
            if not self.recipe.coder.exact:
                self._published = await self.host.compute(lambda: Published(self.recipe.coder, self._with_extra()))
            await self.gather(self.question("keep"), takers)
        await self.linger()

    def _has_rounds_left(self) -> bool:
        return self.round < self.config.rounds and not self._keeper.best.reason_to_stop()

    async def _set_up(self) -> None:
        config, keeper = self.config, self._keeper
        if config.data.source == ON_NODES and keeper.agreed is None:
            documents = await self.collect_summaries(
                "to describe their data", self.limits.wait_for or len(config.node_ids)
            )
            summaries = {node: told.summaries[node] for node, told in documents.items() if node in told.summaries}
            keeper.agreed = await self.host.learn(lambda: self.host.workshop.agree(config, summaries))
        self.recipe = recipe = await keeper.open(None)
        engine, space, self.largest_update = recipe.engine, recipe.space, recipe.coder.largest_blob
        # Nodes cannot score in private, nor while they are busy with an earlier model.
        on_nodes_only = engine.scoring == "nodes" and (recipe.privacy or recipe.algorithm.exchange == "buffered")
        if on_nodes_only and config.evaluate.every:
            raise UsageError(
                "privacy and asynchronous rounds keep nodes from scoring; give data.test, or set evaluate.every: 0"
            )
        self._scoring = engine.scoring
        self._scores_alone = engine.scoring == "none" or not config.evaluate.every
        """It is known that scoring needs no client."""
        zeros = np.zeros(space.part.size, space.dtype) if recipe.algorithm.has_extra else None
        self._extra: Vector | None = keeper.restored.get("extra", zeros)
        published = tuple(keeper.restored.get("published") or self._with_extra())
        self._published = await self.host.compute(lambda: Published(recipe.coder, published))
        self._closed: Pending[None] = self.host.compute(lambda: None) if keeper.restored else self._save()
        await self._closed  # Clients remember the run's id, so it must outlive this process.
        await self.enrol(rounds_left=self._has_rounds_left(), description=keeper.agreed, layout=engine.layout.spec)

    @abstractmethod
    async def play(self) -> None:
        """Takes the model through one round, and calls `conclude`."""

    def question(self, action: Literal["train", "score", "keep"], attempt: int = 0) -> Question:
        return Question(self.run_id, self.round, action, attempt, self._published, self._with_extra())

    def _with_extra(self) -> Weights:
        return self._keeper.weights if self._extra is None else (*self._keeper.weights, self._extra)

    def aggregation(self) -> Aggregation:
        recipe, before = self.recipe, Aggregate(self._keeper.weights, self._keeper.state, self._extra)
        if recipe.privacy:
            return PrivateAggregation(recipe.algorithm, recipe.space, before, self.round, recipe.privacy)
        return Aggregation(recipe.algorithm, recipe.space, before, self.round)

    async def take(
        self, canvass: Canvass, letters: list[Letter], aggregation: Aggregation, *, timed: bool = False
    ) -> dict[str, Update]:
        """Adds the sound updates among these, and returns them."""
        question, taken = canvass.question, {}
        sizes = [letter.blob.size if letter.blob else 0 for letter in letters]
        refusals = await self.host.compute(lambda: [self._add(letter, question, aggregation) for letter in letters])
        task = (question.round, question.attempt) if timed else None
        for letter, size, refusal in zip(letters, sizes, refusals, strict=True):
            node, update = letter.sender, letter.body
            assert isinstance(update, Update)
            if refusal:
                self.reject(node, refusal)
                canvass.drop(node, "invalid", str(refusal))
                continue
            taken[node] = update
            self.host.report(
                NodeTrained(
                    by=self.node,
                    round=self.round,
                    node=node,
                    examples=update.examples,
                    seconds=update.seconds,
                    metrics=update.metrics,
                    bytes=size,
                    task=task,
                )
            )
        return taken

    def _add(self, letter: Letter, question: Question, aggregation: Aggregation) -> Refusal | None:
        """Checks an update whole, and only then adds it."""
        update, base = letter.body, question.base
        assert isinstance(update, Update)
        blob, letter.blob = letter.blob, None
        try:
            weights = self.recipe.coder.decode(intact(blob), base)
        except Refusal as refusal:
            return refusal.with_traceback(None)
        if flaw := find_flaw(self.recipe.engine.layout, weights, base):
            return Refusal("diverged", flaw)
        if update.examples:
            weights, extra = (weights, None) if self._extra is None else (weights[:-1], weights[-1])
            weight = update.examples if self.config.weighting == "examples" else 1
            aggregation.add(letter.sender, weights, weight, update.steps, extra, base, self.round - question.round)
        return None

    async def conclude(self, aggregation: Aggregation, updates: dict[str, Update], selected: int) -> None:
        keeper, clients, privacy, stop = self._keeper, self.clients, self.recipe.privacy, self.config.stop
        population = len(self.config.node_ids or clients.joined)
        after = await self.host.compute(lambda: aggregation.finish(population))
        await self._closed
        keeper.weights, keeper.state, self._extra = after.weights, after.state, after.extra
        self._published = await self.host.compute(partial(self._published.next, self._with_extra()))
        if counted := {node: update.ticket for node, update in updates.items() if update.stateful}:
            clients.counted = clients.counted | counted
        # The next round may begin meanwhile, if it depends on no score and a repeat of this one would harm nothing.
        beside_next = self._scores_alone and not (
            clients.counted or privacy or stop.target is not None or stop.patience
        )
        self._closed = self.beside(self._close_round(self.round, updates, selected, alone=beside_next))
        if not beside_next:
            await self._closed

    async def _close_round(self, round_: int, updates: dict[str, Update], selected: int, *, alone: bool) -> None:
        """Scores, records and saves the model."""
        keeper, privacy, before = self._keeper, self.recipe.privacy, self._traffic
        self._traffic = replace(self.post.traffic)
        metrics: Mapping[str, float] = {}
        spread = None
        if is_scored(self.config, round_):
            score = (await keeper.score(None, (keeper.weights, {})))[0] if self._scoring == "central" else None
            metrics, spread = (score.metrics, None) if score else ({}, None) if alone else await self._score_on_nodes()
            self._scores_alone |= score is not None or self._scoring == "none"
            keeper.best.consider(round_, metrics, keeper.weights, {})
        if not alone:
            self._traffic = replace(self.post.traffic)
        trained = [(update.examples, update.metrics) for update in updates.values()]
        self.host.report(
            RoundEnded(
                by=self.node,
                round=round_,
                selected=selected,
                aggregated=list(updates),
                examples=sum(examples for examples, _ in trained),
                train_metrics=pool(trained),
                metrics=metrics,
                accuracy_std=spread,
                epsilon=await self.host.learn(lambda: privacy.epsilon(round_)) if privacy else None,
                raw_bytes=self.recipe.coder.raw_size,
                bytes_up=self._traffic.received - before.received,
                bytes_down=self._traffic.delivered - before.delivered,
                rejected=self.rejected,
            )
        )
        self.rejected, keeper.completed = 0, round_
        await self._save()

    async def _score_on_nodes(self) -> tuple[dict[str, float], float | None]:
        if self._scoring == "none" or self.recipe.privacy or self.recipe.algorithm.exchange == "buffered":
            return {}, None
        scores = await self.gather(self.question("score"), list(self.clients.ready))
        if scores and not any(examples for examples, _ in scores):
            self._scoring = "none"
        return pool(scores), accuracy_spread(scores)

    def _save(self) -> Pending[None]:
        published = None if self.recipe.coder.exact else self._published.weights
        return self.host.save(self._keeper.checkpoint(extra=self._extra, published=published, **self.attendance()))
