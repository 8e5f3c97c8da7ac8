"""Publishes a coordinator's or a peer's records for whoever watches through the broker."""

from fednode.schemas.messages import CHUNK_BYTES
from fednode.schemas.records import Overview, Record, RoundEnded, Waiting
from fednode.wire.letters import dump
from fednode.wire.link import Link
from fednode.wire.topics import Topics


class Reports:
    """Nothing is repeated or acknowledged: the run's folder is the full account."""

    def __init__(self, node: str, federation: str, link: Link, *, private: bool) -> None:
        self._link, self._private = link, private
        self._overview_topic, self._topic = (Topics(federation).board(node, board) for board in ("overview", "report"))
        self._lines: list[bytes] = []

    def introduce(self, overview: Overview) -> None:
        for shown in (overview, overview.model_copy(update={"labels": {}})):
            if len(payload := dump(shown)) <= CHUNK_BYTES and not (self._private and shown.labels):
                self._link.publish(self._overview_topic, payload, retain=True)
                return

    def add(self, record: Record) -> None:
        if self._private:  # Only what follows from the noised model.
            if isinstance(record, RoundEnded):
                told = record.model_dump(include={"time", "by", "round", "metrics", "epsilon"})
                self._lines.append(dump(RoundEnded(**told, selected=0, aggregated=[], bytes_up=0, bytes_down=0)))
        elif not isinstance(record, Waiting | Overview) and len(line := dump(record)) < CHUNK_BYTES:
            self._lines.append(line)

    def flush(self, *, saved: bool = False) -> None:
        """A private round is told only once it is `saved`, so that a crash cannot release it twice."""
        if self._private and not saved:
            return
        batch = bytearray()
        for line in self._lines:
            if len(batch) + len(line) >= CHUNK_BYTES:
                self._link.publish(self._topic, bytes(batch))
                batch.clear()
            batch += line + b"\n"
        if batch:
            self._link.publish(self._topic, bytes(batch))
        self._lines.clear()
