"""What every coordinator does: enrols clients, puts tasks to them, and leaves when they have."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from itertools import count
from typing import Any

from fednode.errors import RunError, name_some
from fednode.roles.canvass import Canvass, Question
from fednode.roles.enrolment import Enrolment
from fednode.roles.faults import FaultPlan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.role import Role
from fednode.roles.scoring import Weighted
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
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
from fednode.schemas.records import Began, Dropped, Retried
from fednode.schemas.sharing import nest, shared_settings
from fednode.wire.letters import Letter, Post, Refusal, check_size
from fednode.wording import counted

_ANSWERS = (Update, Receipt, Decline)
_COUNTING = (Update, Receipt)


def list_reasons(drops: Iterable[Dropped]) -> str:
    """Lines to end a message with."""
    nodes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for dropped in drops:
        nodes[dropped.detail or dropped.reason][dropped.node] = None
    return "".join(f"\n  node {name_some(sorted(some))}: {reason}" for reason, some in list(nodes.items())[:10])


class Hub(Role):
    largest_update: int

    def __init__(
        self, host: Host, post: Post, instance: str, config: Config, faults: FaultPlan, restored: Checkpoint | None
    ) -> None:
        self.run_id: str = restored.tree["run"] if restored else instance
        status = Status(
            v=1, role="coordinator", state="online", instance=instance, run=self.run_id, rounds=config.rounds
        )
        super().__init__(COORDINATOR, host, post, status, config.round)
        self.config, self.faults = config, faults
        self.restored = restored.tree if restored else {}
        self.round = restored.round if restored else 0
        self.clients = Enrolment(self, config, self.run_id, self._on_gone)
        self.clients.counted = dict(self.restored.get("counted", {}))
        self.vanished: set[str] = set()
        """Nodes in an injected dropout. They count as online for the next draw."""
        self._summaries: dict[str, SummaryDocument] | None = None
        self.canvasses: dict[str, Canvass] = {}
        """What each client was last asked."""
        self._serials = count()

    def follows(self) -> None:
        return None

    async def collect_summaries(self, purpose: str, wanted: int) -> dict[str, SummaryDocument]:
        summaries: dict[str, SummaryDocument] = {}
        self._summaries = summaries
        self.clients.offer(f"{self.clients.plan}0", PlanDocument(v=1, settings=nest(shared_settings(self.config))))
        await self.wait_for(purpose, wanted, summaries.keys)
        self._summaries = None
        return summaries

    async def enrol(self, *, rounds_left: bool, **terms: Any) -> None:
        """Offers the plan, and waits for the nodes that the first round needs, or that were there before."""
        config, clients = self.config, self.clients
        clients.offer(clients.plan, PlanDocument(v=1, settings=nest(shared_settings(config)), **terms))
        if self.round == 0:
            await self.wait_for("to join", self.limits.wait_for or len(config.node_ids), lambda: clients.joined)
        elif rounds_left:
            returning = set(self.restored["present"] or config.node_ids).difference(self.restored["absent"])
            with self.waiting("to return", lambda: clients.in_order(list(returning - clients.joined))):
                await self.until(
                    lambda: len(clients.joined) >= len(returning) and returning <= clients.joined, self.limits.rejoin
                )
        self.host.report(Began(by=self.node, round=self.round))

    def attendance(self) -> dict[str, Any]:
        """For a checkpoint."""
        clients, listed = self.clients, self.config.node_ids
        absent = [] if len(clients.ready) == len(listed) else [node for node in listed if node not in clients.ready]
        return {"counted": clients.counted, "present": [] if listed else sorted(clients.ready), "absent": absent}

    def available(self) -> set[str]:
        ready = self.clients.ready
        return ready if self.vanished <= ready else ready | self.vanished

    def note_dropouts(self, cohort: Sequence[str], attempt: int) -> None:
        """Gives those of the last attempt time to return, and marks this one's."""
        roster, faults = self.clients.roster, self.faults
        for node in self.vanished.intersection(cohort).difference(roster.online):
            roster.expect(node, self.limits.grace + (faults.of(node).downtime or 0))
        self.vanished = set() if faults.quiet else {node for node in cohort if faults.drops(node, self.round, attempt)}

    def try_again(self, attempt: int, useful: int, drops: Iterable[Dropped]) -> None:
        shortfall = self.shortfall(useful)
        if attempt >= self.limits.retries:
            raise RunError(
                f"round {self.round} failed {counted(attempt + 1, 'time')}, last with {shortfall}.{list_reasons(drops)}"
            )
        self.host.report(Retried(by=self.node, round=self.round, attempt=attempt, detail=shortfall))

    async def gather(self, question: Question, nodes: Sequence[str]) -> list[Weighted]:
        canvass = await self.ask(question, self.clients.in_order(nodes), len(nodes))
        scores: list[Weighted] = []
        with self.waiting(f"to {question.action} the model", lambda: list(canvass.awaited)):
            while letters := await canvass.next_answers():
                scores += [
                    (body.examples, body.metrics) for letter in letters if isinstance(body := letter.body, Receipt)
                ]
        self.canvasses.clear()
        return scores

    def takers(self) -> list[str]:
        return [node for node in self.clients.ready if self.clients.roster.online[node].wants_model]

    async def linger(self) -> None:
        """Staying a moment lets the last status be sent again, should the broker restart before all have seen it."""
        self.announce(state="finished", completed=True, rounds=self.round)
        self.host.after(self.limits.grace + 1, self._stop_lingering)
        self._lingering = True
        await self.until(lambda: not self.clients.roster.online or not self._lingering)

    def _stop_lingering(self) -> None:
        self._lingering = False
        self.wake()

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

    async def ask(
        self, question: Question, nodes: Sequence[str], wanted: int, on_done: Callable[[Canvass], None] | None = None
    ) -> Canvass:
        canvass = Canvass(self, self.clients, self._serials, question, nodes, wanted)
        canvass.on_done = on_done
        self.canvasses.update(dict.fromkeys(nodes, canvass))
        await canvass.ask(nodes)
        return canvass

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
        if letter.run != self.run_id:
            raise Refusal("other_run", f"a '{body.kind}' of run {letter.run}")
        if not self.clients.is_member(letter.sender):
            raise Refusal("unexpected", "it is not one of the nodes")
        if body.kind == "summary":
            limit = MAX_DOCUMENT_BYTES
        elif not isinstance(body, _ANSWERS):
            raise Refusal("unexpected", f"a coordinator takes no '{body.kind}'")
        elif canvass is None:
            raise Refusal("late", f"an answer for round {letter.round}")
        else:
            canvass.admit(letter, body.ticket)
            limit = self.largest_update if isinstance(body, Update) else 0
        try:
            check_size(size, limit)
            if isinstance(body, _COUNTING) and body.examples > self.limits.max_examples:
                raise Refusal("absurd", f"it claims {body.examples:,} examples, more than round.max_examples")
        except Refusal as refusal:
            if canvass and letter.sender in canvass.awaited and not isinstance(body, Summary):
                canvass.drop(letter.sender, "invalid", str(refusal))
            raise
        return True

    def on_letter(self, letter: Letter) -> None:
        if isinstance(letter.body, _ANSWERS):
            self.canvasses[letter.sender].on_answer(letter, letter.body)
        elif self._summaries is not None:
            try:
                self._summaries[letter.sender] = letter.document(SummaryDocument)
            except Refusal as refusal:
                self.reject(letter.sender, refusal)
            self.wake()
