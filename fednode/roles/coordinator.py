"""The coordinator's life: enrol clients, take the model through the rounds, and hand it over."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Literal

import numpy as np

from fednode.algorithms.aggregation import Aggregate, Aggregation, PrivateAggregation
from fednode.algorithms.base import Vector
from fednode.algorithms.soundness import find_flaw
from fednode.errors import RunError, UsageError, name_some
from fednode.flow import Pending
from fednode.roles.canvass import Canvass, Question
from fednode.roles.enrolment import Enrolment
from fednode.roles.faults import FaultPlan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.keeper import Keeper
from fednode.roles.role import Role
from fednode.roles.scoring import Weighted, accuracy_spread, is_scored, pool
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.dataset import DataSummary
from fednode.schemas.messages import (
    MAX_DOCUMENT_BYTES,
    Decline,
    PlanDocument,
    Receipt,
    Status,
    Summary,
    SummaryDocument,
    Update,
)
from fednode.schemas.records import Began, NodeTrained, RoundEnded
from fednode.schemas.sharing import nest, shared_settings
from fednode.wire.editions import Published
from fednode.wire.layout import Weights
from fednode.wire.letters import Letter, Post, Refusal, load


class Coordinator(Role):
    def __init__(
        self, host: Host, post: Post, instance: str, config: Config, faults: FaultPlan, restored: Checkpoint | None
    ) -> None:
        self._run: str = restored.tree["run"] if restored else instance
        status = Status(v=1, role="coordinator", state="online", instance=instance, run=self._run, rounds=config.rounds)
        super().__init__(COORDINATOR, host, post, status, config.round)
        self.config, self.faults = config, faults
        self._keeper = keeper = Keeper(self, config, restored)
        self.round = keeper.completed
        self.clients = Enrolment(self, config, self._run, self._on_gone)
        self.clients.counted = dict(keeper.restored.get("counted", {}))
        self.vanished: set[str] = set()
        """Nodes in an injected dropout. They count as online for the next draw."""
        self._summaries: dict[str, DataSummary] = {}
        self.canvasses: dict[str, Canvass] = {}
        """What each client was last asked."""
        self._serials = count()

    def follows(self) -> None:
        return None

    async def run(self) -> None:
        keeper = self._keeper
        await self._set_up()
        self.host.report(Began(by=self.node, round=self.round))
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
        await keeper.hand_over()
        online = self.clients.roster.online
        if takers := [node for node in self.clients.ready if online[node].wants_model]:
            if not self.recipe.coder.exact:
                self._published = await self.host.compute(lambda: Published(self.recipe.coder, self._with_extra()))
            await self._gather(self.question("keep"), takers)
        # Staying a moment lets this status be sent again, should the broker restart before all have seen it.
        self.announce(state="finished", completed=True, rounds=self.round)
        self.host.after(self.limits.grace + 1, self._stop_lingering)
        self._lingering = True
        await self.until(lambda: not online or not self._lingering)

    def _stop_lingering(self) -> None:
        self._lingering = False
        self.wake()

    def _has_rounds_left(self) -> bool:
        return self.round < self.config.rounds and not self._keeper.best.reason_to_stop()

    async def _set_up(self) -> None:
        config, keeper, clients, workshop = self.config, self._keeper, self.clients, self.host.workshop
        settings = nest(shared_settings(config))
        wanted = self.limits.wait_for or len(config.node_ids)
        if config.data.source == ON_NODES and keeper.agreed is None:
            clients.offer(f"{clients.plan}0", PlanDocument(v=1, settings=settings))
            await self.wait_for("to describe their data", wanted, lambda: self._summaries.keys())
            summaries = dict(self._summaries)
            keeper.agreed = await self.host.learn(lambda: workshop.agree(config, summaries))
        self.recipe = recipe = await keeper.open(None)
        engine, space = recipe.engine, recipe.space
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
        clients.offer(
            clients.plan, PlanDocument(v=1, settings=settings, description=keeper.agreed, layout=engine.layout.spec)
        )
        if keeper.completed == 0:
            await self.wait_for("to join", wanted, lambda: clients.joined)
        elif self._has_rounds_left():
            returning = set(keeper.restored["present"] or config.node_ids).difference(keeper.restored["absent"])
            with self.waiting("to return", lambda: clients.in_order(list(returning - clients.joined))):
                await self.until(
                    lambda: len(clients.joined) >= len(returning) and returning <= clients.joined, self.limits.rejoin
                )

    async def wait_for(self, purpose: str, wanted: int, present: Callable[[], AbstractSet[str]]) -> None:
        def missing() -> list[str]:
            here = present()
            return [node for node in self.config.node_ids if node not in here] or ["new node"] * (wanted - len(here))

        with self.waiting(purpose, missing):
            if not await self.until(lambda: len(present()) >= wanted and not self.clock.paused, self.limits.patience):
                raise RunError(
                    f"after {self.limits.patience:g} s (round.patience), {len(present())} of the {wanted} nodes needed "
                    f"are here. Missing: {name_some(missing())}. Start them, and go on with --resume"
                )

    @abstractmethod
    async def play(self) -> None:
        """Takes the model through one round, and calls `conclude`."""

    def question(self, action: Literal["train", "score", "keep"], attempt: int = 0) -> Question:
        return Question(self._run, self.round, action, attempt, self._published, self._with_extra())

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
        if blob is None:
            return Refusal("corrupt", "its weights did not arrive intact")
        try:
            weights = self.recipe.coder.decode(blob, base)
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
            score = await keeper.score(None, keeper.weights, {}) if self._scoring == "central" else None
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
        scores = await self._gather(self.question("score"), list(self.clients.ready))
        if scores and not any(examples for examples, _ in scores):
            self._scoring = "none"
        return pool(scores), accuracy_spread(scores)

    async def _gather(self, question: Question, nodes: Sequence[str]) -> list[Weighted]:
        canvass = await self.ask(question, self.clients.in_order(nodes), len(nodes))
        scores: list[Weighted] = []
        with self.waiting(f"to {question.action} the model", lambda: list(canvass.awaited)):
            while letters := await canvass.next_answers():
                scores += [
                    (body.examples, body.metrics) for letter in letters if isinstance(body := letter.body, Receipt)
                ]
        self.canvasses.clear()
        return scores

    async def ask(
        self, question: Question, nodes: Sequence[str], wanted: int, on_done: Callable[[Canvass], None] | None = None
    ) -> Canvass:
        canvass = Canvass(self, self.clients, self._serials, question, nodes, wanted)
        canvass.on_done = on_done
        self.canvasses.update(dict.fromkeys(nodes, canvass))
        await canvass.ask(nodes)
        return canvass

    def _save(self) -> Pending[None]:
        clients, listed, coder = self.clients, self.config.node_ids, self.recipe.coder
        checkpoint = self._keeper.checkpoint(
            extra=self._extra,
            published=None if coder.exact else self._published.weights,
            counted=clients.counted,
            present=[] if listed else sorted(clients.ready),
            absent=[] if len(clients.ready) == len(listed) else [node for node in listed if node not in clients.ready],
        )
        return self.host.save(checkpoint)

    def on_waiting(self, nodes: Sequence[str], purpose: str, seconds: float) -> None:
        self.show_progress(() if self.config.privacy and self.round else nodes)  # A private cohort stays secret.
        self.report_waiting(nodes, purpose, seconds)

    def on_status(self, node: str, status: Status) -> None:
        if self.clients.on_status(node, status) and node in self.canvasses:
            self.canvasses[node].on_ready(node)
        self.wake()

    def _on_gone(self, node: str) -> None:
        if node in self.canvasses and node in self.canvasses[node].awaited:
            self.canvasses[node].drop(node, "dropout" if node in self.vanished else "offline")
        self.wake()

    def on_disconnected(self) -> None:
        super().on_disconnected()
        self.clients.roster.on_link_down()

    def on_reconnected(self, outage: float) -> None:
        self.clients.roster.on_link_up(outage)

    def admit(self, letter: Letter, size: int) -> bool:
        body, canvass = letter.body, self.canvasses.get(letter.sender)
        if letter.run != self._run:
            raise Refusal("other_run", f"a '{body.kind}' of run {letter.run}")
        if not self.clients.is_member(letter.sender):
            raise Refusal("unexpected", "it is not one of the nodes")
        if isinstance(body, Summary):
            limit = MAX_DOCUMENT_BYTES
        elif not isinstance(body, Update | Receipt | Decline):
            raise Refusal("unexpected", f"a coordinator takes no '{body.kind}'")
        elif canvass is None:
            raise Refusal("late", f"an answer for round {letter.round}")
        else:
            canvass.admit(letter, body.ticket)
            limit = self.recipe.coder.largest_blob if isinstance(body, Update) else 0
        refusal = None
        if size > limit:
            refusal = Refusal("oversized", f"a blob of {size:,} bytes, where the limit is {limit:,}")
        elif isinstance(body, Update | Receipt) and body.examples > self.limits.max_examples:
            refusal = Refusal("absurd", f"it claims {body.examples:,} examples, more than round.max_examples")
        if refusal is None:
            return True
        if canvass and letter.sender in canvass.awaited and not isinstance(body, Summary):
            canvass.drop(letter.sender, "invalid", str(refusal))
        raise refusal

    def on_letter(self, letter: Letter) -> None:
        if isinstance(letter.body, Update | Receipt | Decline):
            self.canvasses[letter.sender].on_answer(letter, letter.body)
        elif self._keeper.agreed is None:
            try:
                document = load(SummaryDocument, letter.blob.data if letter.blob else b"", MAX_DOCUMENT_BYTES)
            except Refusal as refusal:
                self.reject(letter.sender, refusal)
                return
            if summary := document.summaries.get(letter.sender):
                self._summaries[letter.sender] = summary
                self.wake()
