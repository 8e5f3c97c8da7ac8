"""One task, put to several clients. Each ends in an answer or in a reason for having none."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fednode.roles.enrolment import Enrolment
from fednode.roles.role import Role
from fednode.schemas.messages import Decline, Receipt, Task, Update
from fednode.schemas.records import Dropped, DropReason
from fednode.wire.editions import Published
from fednode.wire.layout import Weights
from fednode.wire.letters import Blob, Letter, Refusal, Sent

TOGETHER_BYTES = 256 * 1024
WAITING_BUDGET_BYTES = 32 * 1024 * 1024
"""Answers that come before their turn wait in memory up to this size, and on disk past it."""


@dataclass(frozen=True)
class Question:
    run: str
    round: int
    action: Literal["train", "score", "keep"]
    attempt: int
    published: Published | None = None
    base: Weights = ()
    """The model that `published` tracks. Updates are decoded against it, so that a lossy codec costs it nothing."""
    step: int | None = None
    gradients: Mapping[str, Blob] = field(default_factory=dict)
    """In vertical mode, each node's own blob in place of the model."""


class Canvass:
    def __init__(
        self,
        role: Role,
        clients: Enrolment,
        serials: Iterator[int],
        question: Question,
        nodes: Sequence[str],
        wanted: int,
    ) -> None:
        self._role, self._clients, self._serials, self.question = role, clients, serials, question
        self._wanted = wanted
        self.order, self._turn = clients.in_order(nodes), 0
        self.awaited: dict[str, str] = dict.fromkeys(nodes, "")
        """The ticket that each answer must quote."""
        self.dropped: dict[str, Dropped] = {}
        self._sent: dict[str, Sent] = {}
        self._asked_of: dict[str, str] = {}
        self._answers: dict[str, Letter] = {}
        self._waiting_bytes = 0
        self.on_done: Callable[[Canvass], None] | None = None
        self._deadline = role.clock.after(role.limits.deadline if nodes else 0, lambda: self._drop_all("deadline"))

    async def ask(self, nodes: Sequence[str]) -> None:
        clients, question, published = self._clients, self.question, self.question.published
        groups: defaultdict[tuple[str | None, str | None], list[str]] = defaultdict(list)
        for node in nodes:
            if node in clients.ready:
                groups[clients.held.get(node) if published else node, clients.counted.get(node)].append(node)
                self._asked_of[node] = clients.roster.online[node].instance
        bases = dict.fromkeys(held for held, _ in groups)
        blobs = (
            await self._role.host.compute(lambda: {held: published.blob_for(held) for held in bases})
            if published
            else {}
        )
        ticket = f"{clients.plan}.{next(self._serials)}"
        for (held, counted), group in groups.items():
            edition, blob = blobs[held] if published else (None, question.gradients.get(group[0]))
            task = Task(
                ticket=ticket,
                action=question.action,
                attempt=question.attempt,
                edition=edition,
                step=question.step,
                counted=counted,
            )
            group = [node for node in group if node in self.awaited]
            sent = self._role.post.send(
                Letter(self._role.node, question.run, question.round, task, blob), group, shared=published is not None
            )
            for node in group:
                if node in self._sent:
                    self._sent[node].withdraw(node)
                self.awaited[node], self._sent[node] = ticket, sent

    def on_ready(self, node: str) -> None:
        """A client that only reconnected still has its task. One that restarted is asked again."""
        if node in self.awaited and self._asked_of.get(node) != self._clients.roster.online[node].instance:
            self._role.spawn(self.ask([node]))

    def admit(self, letter: Letter, ticket: str) -> None:
        if self.awaited.get(letter.sender) != ticket:
            raise Refusal(
                "duplicate" if letter.sender in self._answers else "late", f"an answer for round {letter.round}"
            )

    def on_answer(self, letter: Letter, body: Update | Receipt | Decline) -> None:
        node, question = letter.sender, self.question
        if body.kind == "decline" and body.reason == "unknown_base" and node in self._clients.held:
            del self._clients.held[node]
            self.awaited[node] = ""
            self._role.spawn(self.ask([node]))
            return
        if question.published and question.published.reusable:
            self._clients.held[node] = question.published.name
        if body.kind == "decline":
            self.drop(node, "invalid" if body.reason == "unknown_base" else body.reason, body.detail)
        elif (body.kind == "update") != (question.action == "train"):
            self.drop(node, "invalid", f"it answered a task to {question.action} with a '{body.kind}'")
        else:
            self._stop_waiting(node)
            self._answers[node] = letter
            self._wanted -= 1
            if letter.blob:
                self._waiting_bytes += letter.blob.size
                if self._waiting_bytes > WAITING_BUDGET_BYTES and node != self.order[self._turn]:
                    self._role.spawn(self._spill(letter))
            if self._wanted == 0:
                self._drop_all("surplus")
            self._role.wake()

    async def _spill(self, letter: Letter) -> None:
        assert letter.blob
        letter.blob = await self._role.host.spill(letter.blob)

    def drop(self, node: str, reason: DropReason, detail: str = "") -> None:
        role = self._role
        self.dropped[node] = Dropped(by=role.node, round=role.round, node=node, reason=reason, detail=detail)
        if self.question.action == "train":
            role.host.report(self.dropped[node])
        else:
            role.notice(f"Node {node} did not {self.question.action} the model: {detail or reason}")
        if node in self.awaited:
            self._stop_waiting(node)
            if reason in ("offline", "deadline", "surplus"):
                role.post.review()
            role.wake()

    def _drop_all(self, reason: DropReason) -> None:
        for node in self._clients.in_order(list(self.awaited)):
            self.drop(node, reason)

    def _stop_waiting(self, node: str) -> None:
        del self.awaited[node]
        if sent := self._sent.pop(node, None):
            sent.withdraw(node)
        if not self.awaited:
            self._deadline.cancel()
            if self.on_done:
                self.on_done(self)

    def withdraw(self) -> None:
        for node in list(self.awaited):
            self._stop_waiting(node)

    def _is_worth_a_turn(self) -> bool:
        """Small answers are taken in together, which is quicker than one by one."""
        return self.order[self._turn] not in self.awaited and (
            not self.awaited or self._waiting_bytes >= TOGETHER_BYTES
        )

    async def next_answers(self) -> list[Letter]:
        """The answers whose turn has come, in node order, so that arrival order cannot matter. Empty at the end."""
        order = self.order
        answers: list[Letter] = []
        while self._turn < len(order):
            if order[self._turn] in self.awaited:
                if answers:
                    break
                await self._role.until(self._is_worth_a_turn)
            if letter := self._answers.pop(order[self._turn], None):
                answers.append(letter)
            self._turn += 1
        self._waiting_bytes -= sum(letter.blob.size for letter in answers if letter.blob)
        return answers
