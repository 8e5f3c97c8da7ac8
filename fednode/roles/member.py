"""A node that follows a coordinator: takes its plan and its tasks, and keeps state in step with it."""

from abc import abstractmethod
from collections.abc import Coroutine, Sequence
from typing import Any, Literal

from fednode.errors import RunError, UsageError
from fednode.flow import Flow
from fednode.jobs import State
from fednode.roles.faults import FaultPlan, fault_plan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.node import Node
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config, Round
from fednode.schemas.messages import (
    MAX_DOCUMENT_BYTES,
    MAX_TEXT,
    Body,
    Decline,
    Plan,
    PlanDocument,
    Status,
    Summary,
    SummaryDocument,
    Task,
)
from fednode.schemas.records import Dropped
from fednode.wire.letters import Blob, Letter, Post, Refusal, Sent, check_size, dump

_TO_COORDINATOR = (COORDINATOR,)


class Member(Node):
    """State is saved before an answer is sent, and committed once a later task says that the answer counted."""

    largest_task: int
    tells_errors = True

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
        self.own_folder = own_folder
        self.memory: dict[str, Any] = (
            dict(restored.tree) if restored else {"run": None, "states": {}, "concluded": None, "releases": 0}
        )
        """`states` maps a ticket to the state after that task: the committed one, and at most one in doubt."""
        self._briefed = False
        self._plan: str | None = None
        self._coordinator: Status | None = None
        self._planner: str | None = None
        self._serial = -1
        self._work: Flow | None = None
        self._answer: Sent | None = None

    def follows(self) -> Sequence[str]:
        return _TO_COORDINATOR

    @abstractmethod
    async def summarise(self, config: Config) -> SummaryDocument: ...

    @abstractmethod
    async def prepare(self, config: Config, document: PlanDocument) -> None: ...

    @abstractmethod
    async def serve(self, letter: Letter, task: Task) -> None: ...

    def enlist(self, run: str, plan: str, faults: FaultPlan) -> None:
        self.memory["run"], self._plan, self._serial, self._briefed, self.faults = run, plan, -1, True, faults

    async def keep_state(self, ticket: str, state: State) -> None:
        self.memory["states"] = {**self.memory["states"], ticket: state}
        await self.save()

    async def run(self) -> None:
        with self.waiting("", lambda: _TO_COORDINATOR):
            await self.until(self._run_is_over)
        assert self._coordinator
        if self._coordinator.state == "failed":
            raise RunError(f"the coordinator failed: {self._coordinator.error}")
        self.memory["concluded"] = self.outcome.rounds = self._coordinator.rounds
        if self.own_folder:
            await self.save()
            if self.outcome.model is None:
                self.notice(f"The run ended without node {self.node}, which has no copy of the final model")

    def _run_is_over(self) -> bool:
        status = self._coordinator
        if status is None or status.run != self.memory["run"]:
            return False
        # A status from before this process took a plan may be one that a resumed coordinator is about to replace.
        if status.state == "finished":
            return self._plan is not None or (self.own_folder and status.rounds != self.memory["concluded"])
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
        if body.kind == "plan":
            limit = MAX_DOCUMENT_BYTES
        elif body.kind != "task":
            raise Refusal("unexpected", f"a client takes no '{body.kind}'")
        elif not self._briefed or letter.run != self.memory["run"]:
            raise Refusal("other_run", f"a task of run {letter.run}")
        else:
            plan, _, serial = body.ticket.partition(".")
            if plan != self._plan or int(serial) <= self._serial:
                raise Refusal("late", f"a task for round {letter.round}")
            limit = self.largest_task
        check_size(size, limit)
        return True

    def on_letter(self, letter: Letter) -> None:
        body = letter.body
        if isinstance(body, Task):
            self._serial = int(body.ticket.partition(".")[2])
            self._begin(self.serve(letter, body))
        elif isinstance(body, Plan) and body.plan != self._plan:
            try:
                document = letter.document(PlanDocument)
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
        if (self.memory["states"] or self.memory["releases"]) and run != self.memory["run"]:
            raise UsageError(f"node {node} holds state from another run than the coordinator's; join with a new --out")
        config = await self.host.learn(lambda: workshop.adopt(document.settings))
        if config.nodes != "open" and node not in config.node_ids:
            ids = config.node_ids
            listed = ", ".join(ids) if len(ids) <= 12 else f"{ids[0]}, {ids[1]}, ... {ids[-1]}"
            raise UsageError(f"'{node}' is not a node of federation '{config.name}'. Its nodes are {listed}")
        self.memory["run"] = run
        self.host.configure(config)
        if document.layout is None and document.alignment is None:
            self.send(run, 0, Summary(), Blob.of(dump(await self.summarise(config))))
            return
        await self.prepare(config, document)
        self.enlist(run, plan, fault_plan(config))
        if self.own_folder:
            await self.save()
        self.announce(run=run, plan=plan)

    def commit(self, counted: str | None) -> State:
        states = self.memory["states"]
        if not (counted or states):
            return {}
        if counted and counted not in states:
            self.notice(
                f"Node {self.node} has lost its state from earlier rounds, and starts afresh; --resume keeps it"
            )
        state: State = states.get(counted, {})
        self.memory["states"] = {counted: state} if counted else {}
        return state

    async def save(self) -> None:
        await self.host.save(Checkpoint(self.round, dict(self.memory)))

    def decline(
        self,
        letter: Letter,
        task: Task,
        reason: Literal["dropout", "error", "invalid", "unknown_base"],
        detail: str = "",
    ) -> None:
        told = detail[:MAX_TEXT] if self.tells_errors else ""
        self.send(letter.run, letter.round, Decline(ticket=task.ticket, reason=reason, detail=told))
        if self.own_folder and reason != "unknown_base":
            self.host.report(Dropped(by=self.node, round=self.round, node=self.node, reason=reason, detail=detail))

    def send(self, run: str, round_: int, body: Body, blob: Blob | None = None) -> None:
        self._answer = self.post.send(Letter(self.node, run, round_, body, blob), _TO_COORDINATOR)
