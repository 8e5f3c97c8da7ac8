"""Takes letters in: asks the role whether it wants each, fetches and checks its blob, and acknowledges it."""

import re
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial

from fednode.flow import Flow, Scheduler
from fednode.schemas.base import EVERYONE
from fednode.schemas.messages import CHUNK_BYTES, MAX_HEADER_BYTES, Ack, Envelope, Manifest, Need
from fednode.wire.letters import Blob, Letter, Recipient, Refusal, Traffic, dump, load
from fednode.wire.link import Link
from fednode.wire.pull import Pull
from fednode.wire.topics import Address, Topics

MOST_PULLS = 256
PULL_BUDGET_BYTES = 48 * 1024 * 1024
"""Blobs are fetched two at a time, or more while they fit in this, which is within a broker's usual queue."""
MOST_PENDING_PER_SENDER = 4
MOST_REFETCHES = 2
REMEMBERED_LETTERS = 4096
YIELD_SECONDS = 2.0
_INDEX = re.compile(r"[0-9]{1,9}")


@dataclass(eq=False)
class Incoming:
    id: str
    address: Address
    letter: Letter
    manifest: Manifest
    topic: str
    pull: Pull | None = None
    refetches: int = 0
    last_chunk_at: float = 0


class Inbox:
    def __init__(
        self, node: str, topics: Topics, link: Link, scheduler: Scheduler, traffic: Traffic, recipient: Recipient
    ) -> None:
        self._node, self._topics, self._link, self._scheduler = node, topics, link, scheduler
        self._traffic, self._recipient = traffic, recipient
        self._pending: dict[str, dict[str, Incoming]] = {}
        """By sender, then by letter id."""
        self._queued: dict[Incoming, None] = {}
        self._pulling: dict[str, Incoming] = {}
        self._settled: OrderedDict[tuple[str, str], None] = OrderedDict()

    def on_letter(self, address: Address, payload: bytes) -> None:
        header, has_blob, inline = payload.partition(b"\n")
        envelope = load(Envelope, header, MAX_HEADER_BYTES)
        if envelope.body.kind != address.kind:
            raise Refusal("malformed", f"a '{envelope.body.kind}' on a topic for '{address.kind}'")
        known = self._pending.get(address.sender, {}).get(envelope.id)
        if known or (address.sender, envelope.id) in self._settled:
            if known is None:
                self._settle(address, envelope.id)
            elif known.pull and not known.pull.complete:
                known.pull.remind()
            if envelope.again:
                return
            raise Refusal("duplicate", f"a second copy of a '{address.kind}'")
        letter, manifest = Letter(address.sender, address.run, address.round, envelope.body), envelope.blob
        try:
            if not self._recipient.admit(letter, manifest.size if manifest else 0):
                return
        except Refusal:
            self._settle(address, envelope.id)
            raise
        if manifest and manifest.size and not has_blob:
            self._enqueue(envelope.id, address, letter, manifest)
            return
        if manifest:
            letter.blob = Blob.of(inline)
            if (letter.blob.size, letter.blob.sha256) != (manifest.size, manifest.sha256) or len(inline) > CHUNK_BYTES:
                raise Refusal(
                    "truncated" if len(inline) < manifest.size else "corrupt", "the blob does not match its manifest"
                )
        self._settle(address, envelope.id)
        self._recipient.on_letter(letter)

    def on_chunk(self, topic: str, payload: bytes) -> None:
        blob_topic, _, index = topic.rpartition(".")
        incoming = self._pulling.get(blob_topic)
        if incoming is None or incoming.pull is None or incoming.pull.complete or not _INDEX.fullmatch(index):
            return
        incoming.pull.on_chunk(int(index), payload)
        incoming.last_chunk_at = self._scheduler.now()
        if incoming.pull.complete:
            incoming.pull.stop()
            Flow(self._verify(incoming, incoming.pull), self._recipient.fail).step()

    def on_ready(self) -> None:
        for incoming in self._pulling.values():
            incoming.last_chunk_at = self._scheduler.now()
            if incoming.pull and not incoming.pull.complete:
                incoming.pull.start()

    def on_gone(self, sender: str, letter_id: str) -> None:
        """The sender has withdrawn a letter, so its chunks may never come."""
        incoming = self._pending.get(sender, {}).get(letter_id)
        if incoming and not (incoming.pull and incoming.pull.complete):
            self._remove(incoming)
            self._start_pulls()

    def on_supplied(self, sender: str, answer: Ack) -> None:
        incoming = self._pending.get(sender, {}).get(answer.id)
        if incoming and incoming.pull and answer.check:
            incoming.pull.on_supplied(answer.check)

    def forget(self, sender: str) -> None:
        """Gives up on a sender's letters, as a new process has taken its place."""
        for incoming in list(self._pending.get(sender, {}).values()):
            self._remove(incoming)
        self._start_pulls()

    def review(self) -> None:
        for incoming in [incoming for letters in self._pending.values() for incoming in letters.values()]:
            try:
                self._recipient.admit(incoming.letter, incoming.manifest.size)
            except Refusal:
                self._remove(incoming)
                self._settle(incoming.address, incoming.id)
        self._start_pulls()

    def close(self) -> None:
        self._queued.clear()
        for sender in list(self._pending):
            self.forget(sender)

    def _enqueue(self, letter_id: str, address: Address, letter: Letter, manifest: Manifest) -> None:
        pending = self._pending.setdefault(address.sender, {})
        if len(pending) == MOST_PENDING_PER_SENDER:
            raise Refusal("flood", f"more than {MOST_PENDING_PER_SENDER} transfers at once")
        topic = self._topics.blob(address._replace(to=EVERYONE if manifest.shared else self._node), manifest.sha256)
        pending[letter_id] = incoming = Incoming(letter_id, address, letter, manifest, topic)
        self._queued[incoming] = None
        self._start_pulls()
        if incoming in self._queued:
            self._scheduler.after(YIELD_SECONDS, partial(self._keep_trying, incoming))

    def _keep_trying(self, incoming: Incoming) -> None:
        self._start_pulls()
        if incoming in self._queued:
            self._scheduler.after(YIELD_SECONDS, partial(self._keep_trying, incoming))

    def _start_pulls(self) -> None:
        # A stalled sender gives up its place, so that it cannot make the others miss their deadline.
        now = self._scheduler.now()
        busy = [other.manifest.size for other in self._pulling.values() if now - other.last_chunk_at < YIELD_SECONDS]
        for incoming in list(self._queued):
            if len(busy) >= MOST_PULLS or (len(busy) >= 2 and sum(busy) + incoming.manifest.size > PULL_BUDGET_BYTES):
                return
            if incoming.topic not in self._pulling:
                del self._queued[incoming]
                busy.append(incoming.manifest.size)
                self._pulling[incoming.topic] = incoming
                self._fetch(incoming)

    def _fetch(self, incoming: Incoming) -> None:
        ask = partial(self._answer, incoming.address, "need")
        incoming.pull = Pull(incoming.id, incoming.topic, incoming.manifest.size, self._link, self._scheduler, ask)
        incoming.last_chunk_at = self._scheduler.now()
        if incoming.refetches:
            incoming.pull.remind(again=True)
        incoming.pull.start()

    async def _verify(self, incoming: Incoming, pull: Pull) -> None:
        digest = await self._scheduler.compute(pull.digest)
        if incoming.pull is not pull:
            return
        intact = digest == incoming.manifest.sha256
        if not intact:
            self._recipient.reject(incoming.address.sender, Refusal("corrupt", "the blob does not match its hash"))
            if incoming.refetches < MOST_REFETCHES:
                incoming.refetches += 1
                self._fetch(incoming)
                return
        self._remove(incoming)
        self._settle(incoming.address, incoming.id)
        self._start_pulls()
        # Without its blob the role refuses the letter, and so stops waiting for it.
        incoming.letter.blob = Blob(pull.data, len(pull.data), digest) if intact else None
        try:
            if self._recipient.admit(incoming.letter, incoming.manifest.size):
                self._recipient.on_letter(incoming.letter)
        except Refusal as refusal:
            self._recipient.reject(incoming.address.sender, refusal)

    def _remove(self, incoming: Incoming) -> None:
        pending = self._pending[incoming.address.sender]
        del pending[incoming.id]
        if not pending:
            del self._pending[incoming.address.sender]
        self._queued.pop(incoming, None)
        if incoming.pull:
            incoming.pull.stop()
            incoming.pull = None
            del self._pulling[incoming.topic]

    def _settle(self, address: Address, letter_id: str) -> None:
        self._settled[address.sender, letter_id] = None
        if len(self._settled) > REMEMBERED_LETTERS:
            self._settled.popitem(last=False)
        self._answer(address, "ack", Ack(v=1, id=letter_id))

    def _answer(self, address: Address, kind: str, message: Ack | Need) -> None:
        payload = dump(message)
        self._traffic.published += len(payload)
        self._traffic.delivered += len(payload)
        topic = self._topics.message(Address(self._node, kind, address.sender, address.run, address.round))
        self._link.publish(topic, payload)
