"""The post, over a link to a broker: sorts what arrives among presence, the inbox and the outbox."""

from collections.abc import Sequence

from fednode.errors import FednodeError
from fednode.flow import Pending, Scheduler
from fednode.schemas.base import EVERYONE
from fednode.schemas.messages import CHUNK_BYTES, MAX_HEADER_BYTES, Ack, Ledger, Need, Probe, Progress, Status
from fednode.wire.depot import Depot
from fednode.wire.inbox import Inbox
from fednode.wire.letters import Letter, Recipient, Refusal, Sent, Traffic, check_size, dump, load
from fednode.wire.link import Link
from fednode.wire.outbox import Outbox
from fednode.wire.presence import Presence
from fednode.wire.pull import FILTERS_PER_REQUEST
from fednode.wire.topics import Address, Topics, parse

MAX_MESSAGE_BYTES = MAX_HEADER_BYTES + 1 + CHUNK_BYTES
MOST_CHECKED = 256
CLOSING_SECONDS = 5.0


class Mailroom:
    def __init__(self, node: str, federation: str, link: Link, scheduler: Scheduler) -> None:
        self.traffic = Traffic()
        self._node, self._topics, self._link, self._scheduler = node, Topics(federation), link, scheduler
        self._statuses: dict[str, Status] = {}
        self._progress: Progress | None = None
        self._closed: Pending[None] | None = None
        self._checks = 0

    def open(self, recipient: Recipient, status: Status, follow: Sequence[str] | None) -> None:
        node, topics, link, scheduler = self._node, self._topics, self._link, self._scheduler
        self._recipient, self._follow, self._role = recipient, follow, status.role
        self._presence = Presence(node, topics, link, scheduler, status, self._on_ready, recipient.fail)
        self._depot = Depot(f"{topics.root}/{node}", link, scheduler, self.traffic)
        self._outbox = Outbox(
            node, status.instance, topics, link, scheduler, self._depot, self.traffic, self._reachable
        )
        self._inbox = Inbox(node, topics, link, scheduler, self.traffic, recipient)
        link.open(self)

    def announce(self, status: Status) -> None:
        self._presence.announce(status)

    def show(self, progress: Progress) -> None:
        self._progress = progress
        if self._presence.ready:
            self._link.publish(self._topics.board(self._node, "progress"), dump(progress), retain=True)

    def check_on(self, nodes: Sequence[str]) -> None:
        if self._presence.ready and nodes:
            self._link.subscribe([self._topics.board(self._node, "status")])  # A late will may lie over it.
            # Taking them in turns keeps the answers within the broker's queue.
            first = self._checks * MOST_CHECKED % len(nodes) if len(nodes) > MOST_CHECKED else 0
            self._checks += 1
            filters = [self._topics.board(node, "status") for node in nodes[first : first + MOST_CHECKED]]
            for start in range(0, len(filters), FILTERS_PER_REQUEST):
                self._link.subscribe(filters[start : start + FILTERS_PER_REQUEST])
                if self._follow is None:
                    self._link.unsubscribe(filters[start : start + FILTERS_PER_REQUEST])

    def send(self, letter: Letter, to: Sequence[str], *, shared: bool = False, broadcast: bool = False) -> Sent:
        return self._outbox.send(letter, to, shared=shared, broadcast=broadcast)

    def review(self) -> None:
        self._inbox.review()

    def cut(self, seconds: float) -> None:
        self._link.cut(seconds)

    def close(self) -> Pending[None]:
        closed: Pending[None] = Pending()
        self._closed = closed
        self._inbox.close()
        self._outbox.close()
        if self._presence.ready:
            self._depot.close()
        self._presence.on_confirmed = self._disconnect
        if self._presence.established:
            self._presence.announce(self._presence.status)  # Its return shows that the clearings are through.
            self._scheduler.after(CLOSING_SECONDS, self._disconnect)
        else:
            self._disconnect()
        return closed

    def _disconnect(self) -> None:
        if self._closed and not self._closed.settled:
            # A process that never had the id must not leave a will over its twin's status.
            self._link.close(clean=self._presence.confirmed or not self._presence.established)
            self._presence.on_disconnect()
            self._closed.resolve(None)

    def will(self) -> tuple[str, bytes]:
        return self._presence.will()

    def on_connect(self) -> None:
        topics, node = self._topics, self._node
        filters = [topics.board(node, "ledger"), topics.board(node, "probe")]
        if self._follow is None:
            filters += [topics.board("+", "status"), topics.messages("+", node)]
        for other in self._follow or ():
            filters += [topics.board(other, "status"), topics.messages(other, node)]
            if self._role == "peer":
                filters += [topics.board(other, "progress"), topics.messages(other, EVERYONE)]
        # The own status goes first, as the broker may cut a long list of retained messages short.
        filters.insert(0, topics.board(node, "status"))
        for start in range(0, len(filters), FILTERS_PER_REQUEST):
            self._link.subscribe(filters[start : start + FILTERS_PER_REQUEST])
        self._presence.on_connect()

    def on_disconnect(self) -> None:
        was_ready = self._presence.ready
        self._presence.on_disconnect()
        self._depot.on_disconnect()
        if was_ready and not self._closed:
            self._recipient.on_link(False)

    def on_refused(self, error: FednodeError) -> None:
        self._recipient.fail(error)

    def _on_ready(self) -> None:
        self._depot.on_ready(remembered=self._presence.remembered)
        if self._closed:
            self._presence.announce(self._presence.status)
            return
        self._inbox.on_ready()
        self._outbox.resend()
        if self._progress:
            self.show(self._progress)
        self._recipient.on_link(True)

    def _reachable(self, node: str) -> bool:
        return self._presence.ready and node in self._statuses and self._statuses[node].state == "online"

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload:  # A retained topic was cleared.
            return
        try:
            if topic.count("/") == 7:
                self.traffic.received += len(payload)
                self._inbox.on_chunk(topic, payload)
                return
            check_size(len(payload), MAX_MESSAGE_BYTES)
            if (address := parse(topic)) is None:
                raise Refusal("malformed", f"the topic {topic!r:.200}")
            if address.sender == self._node:
                self._on_own_board(address.kind, payload, retained)
            elif not self._closed:
                self._on_addressed(address, payload)
        except Refusal as refusal:
            self._recipient.reject(topic.split("/")[2][:64], refusal)

    def _on_own_board(self, kind: str, payload: bytes, retained: bool) -> None:
        if kind == "status":
            self._presence.on_status(load(Status, payload, MAX_HEADER_BYTES), retained)
        elif kind == "probe":
            self._presence.on_probe(load(Probe, payload, MAX_HEADER_BYTES))
        elif kind == "ledger" and retained and not self._presence.ready:
            self._depot.on_ledger(load(Ledger, payload, MAX_HEADER_BYTES))

    def _on_addressed(self, address: Address, payload: bytes) -> None:
        if not address.to:
            if address.kind == "status":
                self._on_status(address.sender, load(Status, payload, MAX_HEADER_BYTES))
            elif address.kind == "progress":
                self._recipient.on_progress(address.sender, load(Progress, payload, MAX_HEADER_BYTES))
            return
        self.traffic.received += len(payload)
        if not self._presence.established:
            return  # It may be a twin's.
        if address.kind == "ack":
            self._outbox.on_ack(address.sender, load(Ack, payload, MAX_HEADER_BYTES).id)
        elif address.kind == "gone":
            self._inbox.on_gone(address.sender, load(Ack, payload, MAX_HEADER_BYTES).id)
        elif address.kind == "supplied":
            self._inbox.on_supplied(address.sender, load(Ack, payload, MAX_HEADER_BYTES))
        elif address.kind == "need":
            self._outbox.on_need(address, load(Need, payload, MAX_HEADER_BYTES))
        else:
            self._inbox.on_letter(address, payload)

    def _on_status(self, node: str, status: Status) -> None:
        known = self._statuses.get(node)
        same_process = known is not None and known.instance == status.instance
        if known and same_process and (status.connection, status.serial) < (known.connection, known.serial):
            return
        self._statuses[node] = status
        if status.state == "online":
            if not same_process:
                self._inbox.forget(node)
            if not known or not same_process or known.connection != status.connection or known.state != "online":
                self._outbox.resend(node)
        self._recipient.on_status(node, status)
