"""Every message that crosses the broker. Each is versioned, and bounded in all of its fields."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fednode.schemas.dataset import DataDescription, DataSummary
from fednode.schemas.layout import LayoutSpec

CHUNK_BYTES = 64 * 1024
MAX_HEADER_BYTES = 32 * 1024
MAX_DOCUMENT_BYTES = 32 * 1024 * 1024
MAX_BLOB_BYTES = 2**36
MAX_METRICS = 64
MAX_NAMED = 50
MAX_RANGES = 256
MAX_TEXT = 1000

Token = Annotated[str, Field(pattern=r"^[0-9a-f]{1,32}$")]
Ticket = Annotated[str, Field(pattern=r"^[0-9a-f]{1,32}\.[0-9]{1,18}$")]
Number = Annotated[int, Field(ge=0, le=10**15)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Word = Annotated[str, Field(max_length=64)]
Members = Annotated[str, Field(pattern=r"^[0-9a-f]{1,256}$", description="Bit i stands for the i-th node.")]
Hashes = Annotated[
    str, Field(pattern=r"^([A-Za-z0-9+/]{16})*$", description="Keyed hashes of ids, 16 characters each.")
]
Metrics = Annotated[dict[Word, float], Field(max_length=MAX_METRICS)]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True, defer_build=True)


class Versioned(Message):
    v: Literal[1]


class Status(Versioned):
    """Who a participant is and whether it is there. Retained, and replaced by the will when a connection dies."""

    role: Literal["coordinator", "client", "peer"]
    state: Literal["online", "offline", "finished", "failed"]
    instance: Token = Field(description="Drawn when the process starts.")
    connection: Number = Field(0, description="Counts the instance's connections.")
    serial: Number = Field(0, description="Counts the connection's statuses. A will comes after them all.")
    run: Token | None = None
    plan: Token | None = Field(None, description="Client: the plan that it is ready for.")
    wants_model: bool = Field(False, description="Client: it would keep the final model.")
    settings: dict[Word, Token] = Field({}, max_length=64, description="Peer: a hash of each shared section.")
    layout: Token | None = Field(None, description="Peer: its layout's fingerprint, once it is ready.")
    rounds: Number = Field(0, description="The last round of its run.")
    completed: bool = Field(False, description="It has stored the last round.")
    error: Text | None = None


class Progress(Versioned):
    """Where a coordinator or peer is. Retained."""

    instance: Token
    round: Number
    waiting_for: tuple[Word, ...] = Field((), max_length=MAX_NAMED)
    waiting_count: Number = 0


class Probe(Versioned):
    """Sent to oneself. A twin with the same id answers with its status."""

    instance: Token
    connection: Number


class Ledger(Versioned):
    """The blobs that an origin may have on the broker, so that it can clear them after a restart. Retained."""

    blobs: dict[
        Annotated[str, Field(max_length=160)], Annotated[int, Field(ge=0, le=MAX_BLOB_BYTES // CHUNK_BYTES)]
    ] = Field(max_length=128, description="From `<to>/<run>/<round>/<kind>/<blob>` to the number of chunks.")


class Ack(Versioned):
    """Kind `ack`: the letter has arrived whole, or is not wanted. `gone`: it was withdrawn. `supplied`: see Need."""

    id: Ticket
    check: Number | None = None


class Need(Versioned):
    """Asks the origin to publish chunks of a letter's blob."""

    id: Ticket
    ranges: tuple[tuple[Number, Number], ...] = Field(max_length=MAX_RANGES, description="Each is [first, last + 1).")
    again: bool = Field(False, description="Publish them even if they were published before.")
    check: Number | None = Field(None, description="Answer `supplied` with this, if all of them are published.")


class Plan(Message):
    """The coordinator's terms. The blob is a `PlanDocument`."""

    kind: Literal["plan"] = "plan"
    plan: Token


class Summary(Message):
    """Set-up, where data lies only on devices. The blob is a `SummaryDocument`."""

    kind: Literal["summary"] = "summary"


class Edition(Message):
    """Names the weights in a blob, and those that it is a difference from."""

    name: Token
    base: Token | None = None


class Task(Message):
    """Asks a client to work on the weights in the blob."""

    kind: Literal["task"] = "task"
    ticket: Ticket = Field(description="The plan and a serial number. The answer quotes it.")
    action: Literal["train", "score", "keep"]
    attempt: Number = 0
    edition: Edition | None = Field(None, description="Null in vertical mode, where the blob holds gradients.")
    step: Number | None = Field(None, description="In vertical mode, the batch whose embeddings are wanted.")
    counted: Ticket | None = Field(None, description="The last of the client's updates with state that counted.")


class Update(Message):
    """A client's trained weights are in the blob, coded against those of the task."""

    kind: Literal["update"] = "update"
    ticket: Ticket
    examples: Number
    metrics: Metrics = Field(default_factory=dict)
    steps: Number | None = None
    seconds: float = Field(0, ge=0)
    stateful: bool = Field(False, description="The client must learn whether this update counted.")


class Receipt(Message):
    """Answers a task to score or to keep."""

    kind: Literal["receipt"] = "receipt"
    ticket: Ticket
    examples: Number = 0
    metrics: Metrics = Field(default_factory=dict)


class Decline(Message):
    """A client has no answer to a task."""

    kind: Literal["decline"] = "decline"
    ticket: Ticket
    reason: Literal["dropout", "error", "invalid", "unknown_base"]
    detail: Text = ""


class Share(Message):
    """A peer's trained weights for a round are in the blob."""

    kind: Literal["share"] = "share"
    first: Number = Field(description="The earliest round that the peer can still send.")
    examples: Number
    edition: Edition


class Skip(Message):
    """A peer sits a round out, or has another partner in it."""

    kind: Literal["skip"] = "skip"
    first: Number
    reason: Literal["dropout", "error", "invalid", "unpaired"]
    detail: Text = ""


class Resync(Message):
    """Asks a peer for a round's share again, because its base is unknown."""

    kind: Literal["resync"] = "resync"
    held: Token | None = None


class Slice(Message):
    """One step of a ring all-reduce. Without a step and a blob it only says who is still in the ring."""

    kind: Literal["slice"] = "slice"
    members: Members
    step: Number | None = None
    weight: Number = Field(0, description="The weight of the peers whose mean the blob holds.")


class Total(Message):
    """The result of a round's all-reduce is in the blob."""

    kind: Literal["total"] = "total"
    members: Members


Body = Plan | Summary | Task | Update | Receipt | Decline | Share | Skip | Resync | Slice | Total


class Manifest(Message):
    size: int = Field(ge=0, le=MAX_BLOB_BYTES)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    shared: bool = Field(False, description="The chunks are addressed to `all`, not to the letter's recipient.")


class Envelope(Versioned):
    """A letter: sent until it is acknowledged. A blob of one chunk may follow it, after a line feed."""

    id: Ticket = Field(description="The sender's instance and a serial number.")
    body: Body = Field(discriminator="kind")
    blob: Manifest | None = None
    again: bool = Field(False, description="It was sent before.")


class Alignment(Message):
    """In vertical mode, the rows that everyone holds."""

    ids: Hashes = Field(description="The training rows in their order, then the test rows.")
    training: Number


class PlanDocument(Versioned):
    settings: dict[Word, Any] = Field(max_length=64, description="The configuration, with `(own)` for code and files.")
    description: DataDescription | None = None
    layout: LayoutSpec | None = Field(None, description="Null while the coordinator is still asking for summaries.")
    alignment: Alignment | None = Field(None, description="Takes the layout's place in vertical mode.")


class SummaryDocument(Versioned):
    summaries: dict[Word, DataSummary] = Field({}, max_length=100_000)
    description: DataDescription | None = Field(None, description="Peer: what all summaries came to.")
    layout: LayoutSpec | None = Field(None, description="Peer: its layout, sent when the fingerprints differ.")
    ids: Hashes | None = Field(None, description="Vertical mode: the node's rows, sorted by hash.")
