"""A node in horizontal mode: takes the coordinator's plan, and answers its tasks."""

from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any, Literal

from fednode.errors import RunError, UsageError
from fednode.flow import Flow
from fednode.jobs import Engine, Failure, ScoreJob, State
from fednode.roles.faults import FaultPlan, fault_plan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.node import ENGINE, Node, Work
from fednode.roles.outgoing import pack_update
from fednode.roles.recipe import Recipe
from fednode.roles.role import sendable
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Round
from fednode.schemas.layout import LayoutSpec
from fednode.schemas.messages import (
    MAX_DOCUMENT_BYTES,
    MAX_TEXT,
    Body,
    Decline,
    Plan,
    PlanDocument,
    Receipt,
    Status,
    Summary,
    SummaryDocument,
    Task,
    Update,
)
from fednode.schemas.records import Dropped, NodeTrained
from fednode.wire.editions import Replica
from fednode.wire.layout import Weights
from fednode.wire.letters import Blob, Letter, Post, Refusal, Sent, dump, load

_TO_COORDINATOR = (COORDINATOR,)


def check_layout(engine: Engine, node: str, planned: LayoutSpec) -> None:
    if difference := engine.layout.difference(planned):
        raise UsageError(f"node {node}'s model is not the coordinator's: {difference}")


class Client(Node):
    """A client's state is saved before its update is sent, and committed once a later task says that it counted."""

    def __init__(
        self,
        node: str,
        host: Host,
        post: Post,
        status: Status,
        limits: Round,
        restored: Checkpoint | None,
        *,
        own_folder: bool,
    ) -> None:
        super().__init__(node, host, post, status, limits)
        self._own_folder = own_folder
        self._memory: dict[str, Any] = (
            dict(restored.tree) if restored else {"run": None, "states": {}, "concluded": None, "releases": 0}
        )
        """`states` maps a ticket to the state after that task: the committed one, and at most one in doubt."""
        self._briefed = False
        self._plan: str | None = None
        self._replica = Replica()
        self._coordinator: Status | None = None
        self._planner: str | None = None
        self._serial = -1
        self._work: Flow | None = None
        self._answer: Sent | None = None

    def follows(self) -> Sequence[str]:
        return _TO_COORDINATOR

    def brief(self, run: str, plan: str, recipe: Recipe, faults: FaultPlan) -> None:
        self._memory["run"], self._plan, self._serial, self._briefed = run, plan, -1, True
        self.recipe, self.faults, self._replica = recipe, faults, Replica()

    async def run(self) -> None:
        with self.waiting("", lambda: _TO_COORDINATOR):
            await self.until(self._run_is_over)
        assert self._coordinator
        if self._coordinator.state == "failed":
            raise RunError(f"the coordinator failed: {self._coordinator.error}")
        self._memory["concluded"] = self._coordinator.rounds
        if self._own_folder:
            await self._save()
            if self.outcome.model is None:
                self.notice(f"The run ended without node {self.node}, which has no copy of the final model")

    def _run_is_over(self) -> bool:
        status = self._coordinator
        if status is None or status.run != self._memory["run"]:
            return False
        # A status from before this process took a plan may be one that a resumed coordinator is about to replace.
        if status.state == "finished":
            return self._plan is not None or (self._own_folder and status.rounds != self._memory["concluded"])
        return status.state == "failed" and status.instance == self._planner

    def on_waiting(self, nodes: Sequence[str], purpose: str, seconds: float) -> None:
        if not nodes or self._coordinator is None or self._coordinator.state != "online":
            self.report_waiting(nodes, purpose or "to come online", seconds)
        elif self._plan is None:
            self.post.announce(self.status)  # The coordinator may have missed it among many.
            self.report_waiting(nodes, "to send its plan", seconds)
        elif self._work is None or self._work.over:
            self.report_waiting(nodes, "to send a task", seconds)

    def on_disconnected(self) -> None:
        """A client waits for the broker for as long as it takes."""

    def on_status(self, node: str, status: Status) -> None:
        known, self._coordinator = self._coordinator, status
        if (
            status.state == "online"
            and known
            and (known.instance, known.connection) != (status.instance, status.connection)
        ):
            self.post.announce(self.status)
        if self._plan and status.state == "online" and self._planner is None:
            self._planner = status.instance
        self.wake()

    def admit(self, letter: Letter, size: int) -> bool:
        body = letter.body
        if isinstance(body, Plan):
            limit = MAX_DOCUMENT_BYTES
        elif not isinstance(body, Task):
            raise Refusal("unexpected", f"a client takes no '{body.kind}'")
        elif not self._briefed or letter.run != self._memory["run"]:
            raise Refusal("other_run", f"a task of run {letter.run}")
        else:
            plan, _, serial = body.ticket.partition(".")
            if plan != self._plan or int(serial) <= self._serial:
                raise Refusal("late", f"a task for round {letter.round}")
            limit = self.recipe.coder.largest_blob
        if size > limit:
            raise Refusal("oversized", f"a blob of {size:,} bytes, where the limit is {limit:,}")
        return True

    def on_letter(self, letter: Letter) -> None:
        body = letter.body
        if isinstance(body, Task):
            self._serial = int(body.ticket.partition(".")[2])
            self._begin(self._serve(letter, body))
        elif isinstance(body, Plan) and body.plan != self._plan:
            try:
                document = load(PlanDocument, letter.blob.data if letter.blob else b"", MAX_DOCUMENT_BYTES)
            except Refusal as refusal:
                self.reject(letter.sender, refusal)
                return
            online = self._coordinator and self._coordinator.state == "online"
            self._planner = self._coordinator.instance if self._coordinator and online else None
            self._plan, self._briefed = body.plan, False
            self._begin(self._adopt(letter.run, body.plan, document))

    def _begin(self, work: Coroutine[Any, None, None]) -> None:
        """Whatever the coordinator says last replaces what it said before."""
        if self._work:
            self._work.cancel()
        if self._answer:
            self._answer.withdraw()
        self._work = self.spawn(work)

    async def _adopt(self, run: str, plan: str, document: PlanDocument) -> None:
        node, workshop = self.node, self.host.workshop
        if (self._memory["states"] or self._memory["releases"]) and run != self._memory["run"]:
            raise UsageError(f"node {node} holds state from another run than the coordinator's; join with a new --out")
        config = await self.host.learn(lambda: workshop.adopt(document.settings))
        if config.nodes != "open" and node not in config.node_ids:
            ids = config.node_ids
            listed = ", ".join(ids) if len(ids) <= 12 else f"{ids[0]}, {ids[1]}, ... {ids[-1]}"
            raise UsageError(f"'{node}' is not a node of federation '{config.name}'. Its nodes are {listed}")
        self._memory["run"] = run
        self.host.configure(config)
        if document.layout is None:
            summary = await self.host.learn(lambda: workshop.summarise(config, node))
            self._send(run, 0, Summary(), Blob.of(dump(SummaryDocument(v=1, summaries={node: summary}))))
            return
        engine = await self.host.learn(lambda: workshop.engine(config, node, document.description))
        check_layout(engine, node, document.layout)
        self.brief(run, plan, Recipe.of(self.host, config, engine), fault_plan(config))
        if self._own_folder:
            await self._save()
        self.announce(run=run, plan=plan)

    async def _serve(self, letter: Letter, task: Task) -> None:
        self.enter(letter.round)
        recipe, coder = self.recipe, self.recipe.coder
        if letter.blob is None or not self._replica.can_read(task.edition):
            self._decline(letter, task, "unknown_base" if letter.blob else "invalid")
            return
        try:
            received = await self.host.compute(partial(self._replica.read, coder, task.edition, letter.blob))
        except Refusal as refusal:
            self.reject(letter.sender, refusal)
            self._decline(letter, task, "unknown_base" if task.edition.base else "invalid", str(refusal))
            return
        letter.blob = None
        if coder.uses_base:
            self._replica = Replica(task.edition.name, received)
        state = self._commit(task.counted) if task.counted or self._memory["states"] else {}
        if task.action == "train":
            await self._train(letter, task, received, state)
            return
        score, weights, own = None, received[: len(recipe.engine.layout.parts)], state.get(ENGINE, {})
        if task.action == "keep":
            self.outcome.model = await self.host.learn(lambda: recipe.engine.export(weights, own))
            self.outcome.description = self.host.workshop.description
        elif not recipe.privacy:  # A score would tell of the node's data, without noise.
            score = await self.host.score(recipe.engine, ScoreJob(self.node, weights, own))
        if isinstance(score, Failure):
            self._decline(letter, task, "error", score.error)
        else:
            examples, metrics = (score.examples, sendable(score.metrics)) if score else (0, {})
            self._send(letter.run, letter.round, Receipt(ticket=task.ticket, examples=examples, metrics=metrics))

    async def _train(self, letter: Letter, task: Task, received: Weights, state: State) -> None:
        recipe, began = self.recipe, self.host.now()
        guarded = recipe.privacy is not None and recipe.privacy.on_node
        if guarded and self._memory["releases"] >= recipe.config.rounds:
            self._decline(letter, task, "error", "its privacy budget is spent")
            return
        weights, extra = (received[:-1], received[-1]) if recipe.algorithm.has_extra else (received, None)
        work = await self.train(weights, extra, state, task.attempt)
        if not isinstance(work, Work):
            self._decline(letter, task, *(("error", work.error) if work else ("dropout", "")))
            return
        trained, seconds, metrics = work.trained, self.host.now() - began, sendable(work.trained.metrics)
        blob, kept = await self.host.compute(partial(pack_update, recipe, work, received))
        if kept:
            self._memory["states"] = {**self._memory["states"], task.ticket: kept}
        self._memory["releases"] += guarded
        if kept or guarded:
            await self._save()
        if guarded:
            update = Update(ticket=task.ticket, examples=1, stateful=bool(kept))
        else:
            update = Update(
                ticket=task.ticket,
                examples=trained.examples,
                metrics=metrics,
                steps=trained.steps,
                seconds=seconds,
                stateful=bool(kept),
            )
        self._send(letter.run, letter.round, update, blob)
        if self._own_folder:
            node, examples = self.node, trained.examples
            self.host.report(
                NodeTrained(
                    by=node,
                    round=self.round,
                    node=node,
                    examples=examples,
                    seconds=seconds,
                    metrics=metrics,
                    bytes=blob.size,
                )
            )

    def _commit(self, counted: str | None) -> State:
        states = self._memory["states"]
        if counted and counted not in states:
            self.notice(
                f"Node {self.node} has lost its state from earlier rounds, and starts afresh; --resume keeps it"
            )
        state: State = states.get(counted, {})
        self._memory["states"] = {counted: state} if counted else {}
        return state

    async def _save(self) -> None:
        await self.host.save(Checkpoint(self.round, dict(self._memory)))

    def _decline(
        self,
        letter: Letter,
        task: Task,
        reason: Literal["dropout", "error", "invalid", "unknown_base"],
        detail: str = "",
    ) -> None:
        privacy = self.recipe.privacy
        told = "" if privacy and privacy.on_node else detail[:MAX_TEXT]  # An error may quote the data.
        self._send(letter.run, letter.round, Decline(ticket=task.ticket, reason=reason, detail=told))
        if self._own_folder and reason != "unknown_base":
            self.host.report(Dropped(by=self.node, round=self.round, node=self.node, reason=reason, detail=detail))

    def _send(self, run: str, round_: int, body: Body, blob: Blob | None = None) -> None:
        self._answer = self.post.send(Letter(self.node, run, round_, body, blob), _TO_COORDINATOR)
