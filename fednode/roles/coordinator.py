"""Synchronous rounds: choose a cohort, average its updates, score the new model."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from itertools import count
from math import ceil

from fednode.algorithms.mean import WeightedMean
from fednode.algorithms.sampling import cohort_size, draw_cohort
from fednode.algorithms.soundness import find_flaw
from fednode.errors import RunError, name_some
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
from fednode.schemas.records import Began, Chosen, NodeTrained, Retried, RoundEnded
from fednode.schemas.sharing import nest, shared_settings
from fednode.wire.editions import Published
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
        self._clients = Enrolment(self, config, self._run, self._on_gone)
        self._clients.counted = dict(keeper.restored.get("counted", {}))
        self._vanished: set[str] = set()
        """Nodes in an injected dropout. They count as online for the next draw."""
        self._summaries: dict[str, DataSummary] = {}
        self._canvass: Canvass | None = None
        self._serials = count()

    def follows(self) -> None:
        return None

    async def run(self) -> None:
        keeper = self._keeper
        await self._set_up()
        self.host.report(Began(by=self.node, round=self.round))
        while self._has_rounds_left():
            self.round += 1
            await self._play()
        if self.round < self.config.rounds:
            self.notice(f"Stopping after round {self.round}: {keeper.best.reason_to_stop()}")
        await keeper.hand_over()
        online = self._clients.roster.online
        if takers := [node for node in self._clients.ready if online[node].wants_model]:
            await self._gather(Question(self._run, self.round, "keep", 0, self._published), takers)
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
        config, keeper, clients, workshop = self.config, self._keeper, self._clients, self.host.workshop
        settings = nest(shared_settings(config))
        wanted = self.limits.wait_for or len(config.node_ids)
        if config.data.source == ON_NODES and keeper.agreed is None:
            clients.offer(f"{clients.plan}0", PlanDocument(v=1, settings=settings))
            await self._wait_for("to describe their data", wanted, lambda: self._summaries.keys())
            summaries = dict(self._summaries)
            keeper.agreed = await self.host.learn(lambda: workshop.agree(config, summaries))
        engine = await keeper.open(None)
        self._coder = self.host.coder(config, engine)
        self._scoring = engine.scoring
        self._published = await self.host.compute(lambda: Published(self._coder, keeper.weights))
        if not keeper.restored:
            await self._save()  # Clients remember the run's id, so it must outlive this process.
        clients.offer(
            clients.plan, PlanDocument(v=1, settings=settings, description=keeper.agreed, layout=engine.layout.spec)
        )
        if keeper.completed == 0:
            await self._wait_for("to join", wanted, lambda: clients.joined)
        elif self._has_rounds_left():
            returning = set(keeper.restored["present"] or config.node_ids).difference(keeper.restored["absent"])
            with self.waiting("to return", lambda: clients.in_order(list(returning - clients.joined))):
                await self.until(
                    lambda: len(clients.joined) >= len(returning) and returning <= clients.joined, self.limits.rejoin
                )

    async def _wait_for(self, purpose: str, wanted: int, present: Callable[[], AbstractSet[str]]) -> None:
        def missing() -> list[str]:
            here = present()
            return [node for node in self.config.node_ids if node not in here] or ["new node"] * (wanted - len(here))

        with self.waiting(purpose, missing):
            if not await self.until(lambda: len(present()) >= wanted and not self.clock.paused, self.limits.patience):
                raise RunError(
                    f"after {self.limits.patience:g} s (round.patience), {len(present())} of the {wanted} nodes needed "
                    f"are here. Missing: {name_some(missing())}. Start them, and go on with --resume"
                )

    async def _play(self) -> None:
        keeper, traffic = self._keeper, self.post.traffic
        before = replace(traffic)
        self.show_progress()
        for attempt in count():
            await self._wait_for("to come online", self.limits.min_nodes, self._available)
            cohort, wanted = self.draw(attempt)
            self.host.report(
                Chosen(by=self.node, round=self.round, attempt=attempt, nodes=self._clients.in_order(cohort))
            )
            mean, updates, canvass = await self._collect(cohort, wanted, attempt)
            useful = sum(update.examples > 0 for update in updates.values())
            if useful >= self.limits.min_nodes:
                break
            shortfall = f"{useful} usable update(s), where round.min_nodes is {self.limits.min_nodes}"
            if attempt >= self.limits.retries:
                raise RunError(
                    f"round {self.round} failed {attempt + 1} time(s), last with {shortfall}.{_reasons(canvass)}"
                )
            self.host.report(Retried(by=self.node, round=self.round, attempt=attempt, detail=shortfall))
        keeper.weights = await self.host.compute(mean.finish)
        self._published = await self.host.compute(lambda: self._published.next(keeper.weights))
        counted = {node: update.ticket for node, update in updates.items() if update.stateful}
        self._clients.counted = self._clients.counted | counted if counted else self._clients.counted
        metrics, spread = await self._score() if is_scored(self.config, self.round) else ({}, None)
        trained = [(update.examples, update.metrics) for update in updates.values()]
        self.host.report(
            RoundEnded(
                by=self.node,
                round=self.round,
                selected=len(cohort),
                aggregated=list(updates),
                examples=sum(examples for examples, _ in trained),
                train_metrics=pool(trained),
                metrics=metrics,
                accuracy_std=spread,
                bytes_up=traffic.received - before.received,
                bytes_down=traffic.delivered - before.delivered,
                rejected=self.rejected,
            )
        )
        self.rejected, keeper.completed = 0, self.round
        await self._save()

    def _available(self) -> set[str]:
        ready = self._clients.ready
        return ready if self._vanished <= ready else ready | self._vanished

    def draw(self, attempt: int) -> tuple[list[str], int]:
        """The cohort, and how many of its updates to take."""
        available = self._available()
        members = self.config.node_ids or sorted(available)
        wanted = max(cohort_size(self.limits.fraction, len(members)), self.limits.min_nodes)
        size = min(ceil(round(wanted * self.limits.over_select, 6)), len(available))
        return draw_cohort(members, size, available.__contains__, self.config.seed, self.round, attempt), wanted

    async def _collect(
        self, cohort: list[str], wanted: int, attempt: int
    ) -> tuple[WeightedMean, dict[str, Update], Canvass]:
        for node in self._vanished.intersection(cohort).difference(self._clients.roster.online):
            self._clients.roster.expect(node, self.limits.grace + (self.faults.of(node).downtime or 0))
        self._vanished = {node for node in cohort if self.faults.drops(node, self.round, attempt)}
        mean, updates = WeightedMean(), {}
        canvass = await self._ask(Question(self._run, self.round, "train", attempt, self._published), cohort, wanted)
        with self.waiting("to train", lambda: list(canvass.awaited)):
            while letters := await canvass.next_answers():
                sizes = [letter.blob.size if letter.blob else 0 for letter in letters]
                refusals = await self.host.compute(lambda: [self._add(letter, mean) for letter in letters])
                for letter, size, refusal in zip(letters, sizes, refusals, strict=True):
                    node, update = letter.sender, letter.body
                    assert isinstance(update, Update)
                    if refusal:
                        self.reject(node, refusal)
                        canvass.drop(node, "invalid", str(refusal))
                        continue
                    updates[node] = update
                    self.host.report(
                        NodeTrained(
                            by=self.node,
                            round=self.round,
                            node=node,
                            examples=update.examples,
                            seconds=update.seconds,
                            metrics=update.metrics,
                            bytes=size,
                        )
                    )
        return mean, updates, canvass

    def _add(self, letter: Letter, mean: WeightedMean) -> Refusal | None:
        """Checks an update whole, and only then adds it."""
        update, base = letter.body, self._published.weights
        assert isinstance(update, Update)
        blob, letter.blob = letter.blob, None
        if blob is None:
            return Refusal("corrupt", "its weights did not arrive intact")
        try:
            weights = self._coder.decode(blob, base)
        except Refusal as refusal:
            return refusal.with_traceback(None)
        if flaw := find_flaw(self._keeper.engine.layout, weights, base):
            return Refusal("diverged", flaw)
        if update.examples:
            mean.add(weights, update.examples if self.config.weighting == "examples" else 1)
        return None

    async def _score(self) -> tuple[dict[str, float], float | None]:
        keeper, metrics, spread = self._keeper, {}, None
        if self._scoring == "central" and (score := await keeper.score(None)):
            metrics = dict(score.metrics)
        elif self._scoring != "none":
            scores = await self._gather(
                Question(self._run, self.round, "score", 0, self._published), list(self._clients.ready)
            )
            metrics, spread = pool(scores), accuracy_spread(scores)
            if scores and not any(examples for examples, _ in scores):
                self._scoring = "none"
        keeper.best.consider(self.round, metrics, keeper.weights, {})
        return metrics, spread

    async def _gather(self, question: Question, nodes: Sequence[str]) -> list[Weighted]:
        canvass = await self._ask(question, self._clients.in_order(nodes), len(nodes))
        scores: list[Weighted] = []
        with self.waiting(f"to {question.action} the model", lambda: list(canvass.awaited)):
            while letters := await canvass.next_answers():
                scores += [
                    (body.examples, body.metrics) for letter in letters if isinstance(body := letter.body, Receipt)
                ]
        return scores

    async def _ask(self, question: Question, nodes: Sequence[str], wanted: int) -> Canvass:
        self._canvass = canvass = Canvass(self, self._clients, self._serials, question, nodes, wanted)
        await canvass.ask(nodes)
        return canvass

    async def _save(self) -> None:
        clients, listed = self._clients, self.config.node_ids
        absent = [] if len(clients.ready) == len(listed) else [node for node in listed if node not in clients.ready]
        present = [] if listed else sorted(clients.ready)
        await self.host.save(self._keeper.checkpoint(counted=clients.counted, present=present, absent=absent))

    def on_status(self, node: str, status: Status) -> None:
        if self._clients.on_status(node, status) and self._canvass:
            self._canvass.on_ready(node)
        self.wake()

    def _on_gone(self, node: str) -> None:
        if self._canvass and node in self._canvass.awaited:
            self._canvass.drop(node, "dropout" if node in self._vanished else "offline")
        self.wake()

    def on_disconnected(self) -> None:
        super().on_disconnected()
        self._clients.roster.on_link_down()

    def on_reconnected(self, outage: float) -> None:
        self._clients.roster.on_link_up(outage)

    def admit(self, letter: Letter, size: int) -> bool:
        body = letter.body
        if letter.run != self._run:
            raise Refusal("other_run", f"a '{body.kind}' of run {letter.run}")
        if not self._clients.is_member(letter.sender):
            raise Refusal("unexpected", "it is not one of the nodes")
        if isinstance(body, Summary):
            limit = MAX_DOCUMENT_BYTES
        elif not isinstance(body, Update | Receipt | Decline):
            raise Refusal("unexpected", f"a coordinator takes no '{body.kind}'")
        elif self._canvass is None:
            raise Refusal("late", f"an answer for round {letter.round}")
        else:
            self._canvass.admit(letter, body.ticket)
            limit = self._coder.largest_blob if isinstance(body, Update) else 0
        refusal = None
        if size > limit:
            refusal = Refusal("oversized", f"a blob of {size:,} bytes, where the limit is {limit:,}")
        elif isinstance(body, Update | Receipt) and body.examples > self.limits.max_examples:
            refusal = Refusal("absurd", f"it claims {body.examples:,} examples, more than round.max_examples")
        if refusal is None:
            return True
        if self._canvass and letter.sender in self._canvass.awaited and not isinstance(body, Summary):
            self._canvass.drop(letter.sender, "invalid", str(refusal))
        raise refusal

    def on_letter(self, letter: Letter) -> None:
        if isinstance(letter.body, Update | Receipt | Decline):
            assert self._canvass
            self._canvass.on_answer(letter, letter.body)
        elif self._keeper.agreed is None:
            try:
                document = load(SummaryDocument, letter.blob.data if letter.blob else b"", MAX_DOCUMENT_BYTES)
            except Refusal as refusal:
                self.reject(letter.sender, refusal)
                return
            if summary := document.summaries.get(letter.sender):
                self._summaries[letter.sender] = summary
                self.wake()


def _reasons(canvass: Canvass) -> str:
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for node, dropped in canvass.dropped.items():
        nodes[dropped.detail or dropped.reason].append(node)
    return "".join(f"\n  node {name_some(sorted(some))}: {reason}" for reason, some in list(nodes.items())[:10])
