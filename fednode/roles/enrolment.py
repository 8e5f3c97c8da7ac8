"""The coordinator's view of its clients: who has the plan, and what each holds."""

from collections.abc import Callable, Sequence

from fednode.roles.role import Role
from fednode.roles.roster import Roster
from fednode.schemas.conditions import MAX_NODES
from fednode.schemas.config import Config
from fednode.schemas.messages import Plan, PlanDocument, Status
from fednode.wire.letters import Blob, Letter, Refusal, Sent, dump

MOST_STRANGERS = 1000


class Enrolment:
    def __init__(self, role: Role, config: Config, run: str, on_gone: Callable[[str], None]) -> None:
        self._role, self._run, self._on_gone = role, run, on_gone
        self._listed = config.node_ids
        self._position = {node: index for index, node in enumerate(self._listed)}
        self._most_online = len(self._listed) + MOST_STRANGERS if self._listed else MAX_NODES
        self.roster = Roster(role.clock, config.round.grace, self._gone)
        self.plan = role.status.instance
        """The id of the plan that clients train under."""
        self.ready: set[str] = set()
        """Online, and with the plan."""
        self.joined: set[str] = set()
        """Ready at some time since this process began."""
        self.held: dict[str, str] = {}
        """The name of the weights that each client has."""
        self.counted: dict[str, str] = {}
        """For each client with state, the ticket of its last update that counted."""
        self._offer: Letter | None = None
        self._offered: dict[str, Sent] = {}

    def is_member(self, node: str) -> bool:
        return node in self._position or not self._listed

    def in_order(self, nodes: Sequence[str]) -> list[str]:
        return sorted(nodes, key=self._position.__getitem__) if self._listed else sorted(nodes)

    def offer(self, plan: str, document: PlanDocument) -> None:
        """Sends this plan to every client that is, or comes, online without it."""
        for sent in self._offered.values():
            sent.withdraw()
        self._offered = {}
        self._offer = Letter(self._role.node, self._run, 0, Plan(plan=plan), Blob.of(dump(document)))
        for node, status in list(self.roster.online.items()):
            self._consider(node, status)

    def on_status(self, node: str, status: Status) -> bool:
        """Returns whether the node has just become ready."""
        known = self.roster.online.get(node)
        if status.role != "client" or (known is None and len(self.roster.online) >= self._most_online):
            if status.state == "online":
                self._role.reject(node, Refusal("unexpected", f"a {status.role} that this federation has no place for"))
            return False
        if known and status.state == "failed":
            self._role.notice(f"Node {node} failed: {status.error}")
        if not known or known.instance != status.instance or status.state != "online":
            self.ready.discard(node)
            if offered := self._offered.pop(node, None):
                offered.withdraw()
        if known and known.instance != status.instance:
            self.held.pop(node, None)
        self.roster.update(node, status)
        return status.state == "online" and self._consider(node, status)

    def _consider(self, node: str, status: Status) -> bool:
        if self._offer is None or node in self.ready:
            return False
        if status.plan == self.plan and self.is_member(node):
            self.ready.add(node)
            self.joined.add(node)
            return True
        if node not in self._offered:
            # A stranger gets the plan too, and learns from it that it is one.
            self._offered[node] = self._role.post.send(self._offer, (node,), shared=True)
        return False

    def _gone(self, node: str) -> None:
        self.ready.discard(node)
        self._on_gone(node)
