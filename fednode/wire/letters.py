"""What roles exchange, and the post that carries it. Roles see whole letters, and never chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from fednode.errors import FednodeError
from fednode.flow import Pending
from fednode.schemas.base import explain
from fednode.schemas.messages import CHUNK_BYTES, MAX_DOCUMENT_BYTES, Body, Progress, Status

M = TypeVar("M", bound=BaseModel)


class Refusal(FednodeError):
    """Why a message is thrown away: one word to count it by, and the details."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(slots=True)
class Blob:
    data: Any
    """Bytes in any buffer. A simulation that sends nothing may put the weights themselves here."""
    size: int
    sha256: str = ""
    decoded: Any = None
    """What the sender knows it to decode to, which spares a receiver in the same simulation the work."""

    @classmethod
    def of(cls, data: bytes | bytearray | memoryview) -> "Blob":
        return cls(data, len(data), sha256(data).hexdigest())


def intact(blob: Blob | None) -> Blob:
    """A letter comes without its blob if that never matched its hash."""
    if blob is None:
        raise Refusal("corrupt", "its blob did not arrive intact")
    return blob


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal("oversized", f"{size:,} bytes, where the limit is {limit:,}")


def chunk_count(size: int) -> int:
    return -(-size // CHUNK_BYTES)


def dump(message: BaseModel) -> bytes:
    return message.__pydantic_serializer__.to_json(message, exclude_none=True)


def load(schema: type[M], payload: bytes | memoryview, limit: int) -> M:
    check_size(len(payload), limit)
    try:
        return schema.model_validate_json(bytes(payload))
    except ValidationError as error:
        raise Refusal("malformed", explain(error, most=1)) from None


@dataclass(slots=True)
class Letter:
    sender: str
    run: str
    round: int
    body: Body
    blob: Blob | None = None

    def document(self, schema: type[M]) -> M:
        return load(schema, intact(self.blob).data, MAX_DOCUMENT_BYTES)


@dataclass(slots=True)
class Traffic:
    """Payload bytes."""

    published: int = 0
    received: int = 0
    delivered: int = 0
    """What was published, once for each of its recipients."""


class Sent(Protocol):
    def withdraw(self, recipient: str | None = None) -> None:
        """Stops sending to one recipient, or to all."""


class Recipient(Protocol):
    """A role, as its post sees it."""

    def on_link(self, up: bool) -> None: ...

    def on_status(self, node: str, status: Status) -> None: ...

    def on_progress(self, node: str, progress: Progress) -> None: ...

    def admit(self, letter: Letter, size: int) -> bool:
        """Whether to fetch a blob of this size. False means not yet; a `Refusal` is raised for never."""

    def on_letter(self, letter: Letter) -> None: ...

    def reject(self, sender: str, refusal: Refusal) -> None: ...

    def fail(self, error: FednodeError) -> None: ...


class Post(Protocol):
    """Tells who is there, and delivers each letter until it is acknowledged or withdrawn.

    A letter may still come twice, or after a later one. No method calls the recipient before it returns.
    """

    traffic: Traffic

    def open(self, recipient: Recipient, status: Status, follow: Sequence[str] | None) -> None:
        """Connects, and follows these participants, or with None all."""

    def announce(self, status: Status) -> None: ...

    def show(self, progress: Progress) -> None: ...

    def check_on(self, nodes: Sequence[str]) -> None:
        """Fetches statuses again, in case one was lost."""

    def send(self, letter: Letter, to: Sequence[str], *, shared: bool = False, broadcast: bool = False) -> Sent:
        """With `shared` the blob's chunks are addressed to all; with `broadcast` the letter is too."""

    def review(self) -> None:
        """Gives up the transfers that the recipient no longer admits."""

    def cut(self, seconds: float) -> None:
        """Drops the connection as a crash would, and stays away this long."""

    def close(self) -> Pending[None]:
        """Clears the broker of chunks, makes sure of the last status if it can, and disconnects."""
