"""Sends letters until each recipient acknowledges them."""

from collections.abc import Callable, Sequence
from functools import partial

from fednode.flow import Scheduler, Timer
from fednode.schemas.base import EVERYONE
from fednode.schemas.messages import CHUNK_BYTES, Ack, Envelope, Manifest, Need
from fednode.wire.depot import Depot, Stock
from fednode.wire.letters import Letter, Traffic, dump
from fednode.wire.link import Link
from fednode.wire.topics import Address, Topics

FIRST_RESEND_SECONDS = 1.0
LONGEST_RESEND_SECONDS = 10.0


class Outgoing:
    def __init__(self, outbox: "Outbox", letter: Letter, envelope: Envelope, to: Sequence[str]) -> None:
        self._outbox = outbox
        self.run, self.round, self.envelope = letter.run, letter.round, envelope
        self.owed = dict.fromkeys(to, False)
        """Those yet to acknowledge, and whether each has asked for chunks."""
        self.stock: Stock | None = None
        self.timer: Timer | None = None
        self.pause = FIRST_RESEND_SECONDS

    def withdraw(self, recipient: str | None = None) -> None:
        self._outbox.settle(self, recipient)


class Outbox:
    def __init__(
        self,
        node: str,
        instance: str,
        topics: Topics,
        link: Link,
        scheduler: Scheduler,
        depot: Depot,
        traffic: Traffic,
        reachable: Callable[[str], bool],
    ) -> None:
        self._node, self._instance, self._topics, self._link = node, instance, topics, link
        self._scheduler, self._depot, self._traffic, self._reachable = scheduler, depot, traffic, reachable
        self._letters: dict[str, Outgoing] = {}
        self._serial = 0

    def send(self, letter: Letter, to: Sequence[str], *, shared: bool, broadcast: bool) -> Outgoing:
        self._serial += 1
        blob, shared = letter.blob, shared or broadcast or len(to) > 1
        manifest = Manifest(size=blob.size, sha256=blob.sha256, shared=shared) if blob else None
        envelope = Envelope(v=1, id=f"{self._instance}.{self._serial}", body=letter.body, blob=manifest)
        outgoing = Outgoing(self, letter, envelope, to)
        if not to:
            return outgoing
        self._letters[envelope.id] = outgoing
        payload = dump(envelope)
        if blob:
            address = self._address(outgoing, EVERYONE if shared else to[0])
            outgoing.stock = self._depot.hold(self._topics.blob(address, blob.sha256), blob)
            if blob.size <= CHUNK_BYTES:
                payload = b"\n".join((payload, blob.data))
        self._publish(outgoing, payload, to, broadcast=broadcast)
        return outgoing

    def settle(self, outgoing: Outgoing, recipient: str | None) -> None:
        if recipient is None:
            outgoing.owed.clear()
        else:
            outgoing.owed.pop(recipient, False)
        if not outgoing.owed and outgoing.envelope.id in self._letters:
            del self._letters[outgoing.envelope.id]
            if outgoing.timer:
                outgoing.timer.cancel()
            if outgoing.stock:
                self._depot.release(outgoing.stock)
            outgoing.stock = outgoing.timer = None

    def on_ack(self, sender: str, letter_id: str) -> None:
        if outgoing := self._letters.get(letter_id):
            self.settle(outgoing, sender)

    def on_need(self, address: Address, need: Need) -> None:
        outgoing, sender = self._letters.get(need.id), address.sender
        if not (outgoing and outgoing.stock and sender in outgoing.owed):
            self._answer(address, "gone", need)
            return
        if not outgoing.owed[sender]:
            outgoing.owed[sender] = True
            self._traffic.delivered += outgoing.stock.blob.size
        if self._depot.supply(outgoing.stock, need.ranges, again=need.again) and need.check is not None:
            self._answer(address, "supplied", need)

    def _answer(self, address: Address, kind: str, need: Need) -> None:
        topic = self._topics.message(address._replace(sender=self._node, kind=kind, to=address.sender))
        self._link.publish(topic, dump(Ack(v=1, id=need.id, check=need.check)))

    def resend(self, recipient: str | None = None) -> None:
        """Sends again what is owed to one recipient, or to all, after a connection was renewed."""
        for outgoing in self._letters.values():
            if recipient is None or recipient in outgoing.owed:
                outgoing.pause = FIRST_RESEND_SECONDS
                self._resend(outgoing, recipient)

    def close(self) -> None:
        for outgoing in list(self._letters.values()):
            outgoing.withdraw()

    def _resend(self, outgoing: Outgoing, recipient: str | None = None) -> None:
        # The blob stays behind, so that repeats cannot clog a slow link. Whoever lacks it pulls it.
        payload = dump(outgoing.envelope.model_copy(update={"again": True}))
        self._publish(outgoing, payload, list(outgoing.owed) if recipient is None else [recipient])

    def _publish(self, outgoing: Outgoing, payload: bytes, to: Sequence[str], *, broadcast: bool = False) -> None:
        to = [recipient for recipient in to if self._reachable(recipient)]
        levels = [EVERYONE] if broadcast and to else to
        self._traffic.published += len(payload) * len(levels)
        self._traffic.delivered += len(payload) * len(to)
        for level in levels:
            then = partial(self._wait_for_acks, outgoing) if level is levels[-1] else None
            self._link.publish(self._topics.message(self._address(outgoing, level)), payload, then=then)

    def _wait_for_acks(self, outgoing: Outgoing) -> None:
        if outgoing.owed:
            if outgoing.timer:
                outgoing.timer.cancel()
            outgoing.timer = self._scheduler.after(outgoing.pause, partial(self._resend, outgoing))
            outgoing.pause = min(outgoing.pause * 1.5, LONGEST_RESEND_SECONDS)

    def _address(self, outgoing: Outgoing, to: str) -> Address:
        return Address(self._node, outgoing.envelope.body.kind, to, outgoing.run, outgoing.round)
