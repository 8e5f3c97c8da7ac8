"""Topic names. Sender and recipient stand at fixed levels, so that access rules can match them."""

import re
from typing import NamedTuple

from fednode.schemas.base import NAME_PATTERN

BOARDS = ("status", "progress", "probe", "ledger", "overview", "report")
BLOB_NAME_LENGTH = 12

_TOPIC = re.compile(
    rf"fednode/[^/]+/({NAME_PATTERN})/"
    rf"(?:({'|'.join(BOARDS)})"
    rf"|({NAME_PATTERN})/([0-9a-f]{{1,32}})/(0|[1-9][0-9]{{0,9}})/([a-z]{{1,16}}))"
)


class Address(NamedTuple):
    """A parsed topic. A board has only `sender` and `kind`."""

    sender: str
    kind: str
    to: str = ""
    run: str = ""
    round: int = 0


def parse(topic: str) -> Address | None:
    """The address of a board or of a message. Chunks are matched by their exact topics instead."""
    if not (match := _TOPIC.fullmatch(topic)):
        return None
    sender, board, to, run, round_, kind = match.groups()
    return Address(sender, board) if board else Address(sender, kind, to, run, int(round_))


class Topics:
    def __init__(self, federation: str) -> None:
        self.root = f"fednode/{federation}"

    def board(self, sender: str, kind: str) -> str:
        return f"{self.root}/{sender}/{kind}"

    def message(self, address: Address) -> str:
        return f"{self.root}/{address.sender}/{address.to}/{address.run}/{address.round}/{address.kind}"

    def messages(self, sender: str, to: str) -> str:
        """A filter that matches messages but no chunks."""
        return f"{self.root}/{sender}/{to}/+/+/+"

    def blob(self, address: Address, sha256: str) -> str:
        """Chunk `i` of the blob has this topic, then `.i`."""
        return f"{self.message(address)}/{sha256[:BLOB_NAME_LENGTH]}"
