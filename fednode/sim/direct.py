"""The post where no link is modelled: letters are handed over whole and at once, and nobody is ever offline."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from fednode.flow import Pending
from fednode.schemas.messages import Progress, Status
from fednode.sim.timeline import Timeline
from fednode.wire.letters import Letter, Recipient, Refusal, Sent, Traffic


class Exchange:
    def __init__(self, timeline: Timeline, summon: Callable[[str], None]) -> None:
        """`summon` makes a client when it is first written to, so that cost follows the cohort."""
        self.timeline, self._summon = timeline, summon
        self.posts: dict[str, DirectPost] = {}
        self.followers: defaultdict[str, list[Recipient]] = defaultdict(list)

    def deliver(self, letter: Letter, to: Sequence[str]) -> None:
        size = letter.blob.size if letter.blob else 0
        for node in to:
            if node not in self.posts:
                self._summon(node)
            post = self.posts[node]
            try:
                if not post.closed and post.recipient.admit(letter, size):
                    post.traffic.received += size
                    post.recipient.on_letter(Letter(letter.sender, letter.run, letter.round, letter.body, letter.blob))
            except Refusal as refusal:
                post.recipient.reject(letter.sender, refusal)


class DirectPost:
    __slots__ = ("_exchange", "_node", "closed", "recipient", "traffic")
    recipient: Recipient

    def __init__(self, exchange: Exchange, node: str) -> None:
        self._exchange, self._node = exchange, node
        self.traffic = Traffic()
        self.closed = False
        exchange.posts[node] = self

    def open(self, recipient: Recipient, status: Status, follow: Sequence[str] | None) -> None:
        self.recipient = recipient
        for node in follow or ():
            self._exchange.followers[node].append(recipient)
        self.announce(status)
        self._exchange.timeline.soon(partial(recipient.on_link, True))

    def announce(self, status: Status) -> None:
        def tell() -> None:
            for follower in self._exchange.followers[self._node]:
                follower.on_status(self._node, status)

        self._exchange.timeline.soon(tell)

    def show(self, progress: Progress) -> None:
        for follower in self._exchange.followers[self._node]:
            self._exchange.timeline.soon(partial(follower.on_progress, self._node, progress))

    def send(self, letter: Letter, to: Sequence[str], *, shared: bool = False, broadcast: bool = False) -> Sent:
        if letter.blob:
            self.traffic.published += letter.blob.size
            self.traffic.delivered += letter.blob.size * len(to)
        self._exchange.timeline.soon(partial(self._exchange.deliver, letter, to))
        return self

    def withdraw(self, recipient: str | None = None) -> None:
        pass

    def check_on(self, nodes: Sequence[str]) -> None:
        pass

    def review(self) -> None:
        pass

    def cut(self, seconds: float) -> None:
        pass

    def close(self) -> Pending[None]:
        self.closed = True
        return self._exchange.timeline.compute(lambda: None)
