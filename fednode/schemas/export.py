"""The JSON Schema of the configuration, of every message and of a run's records."""

import json
from typing import Any

from pydantic import TypeAdapter

from fednode.schemas import messages, records
from fednode.schemas.config import Config

_EXPORTED: dict[str, Any] = {
    "config": Config,
    "status": messages.Status,
    "progress": messages.Progress,
    "probe": messages.Probe,
    "ledger": messages.Ledger,
    "letter": messages.Envelope,
    "ack": messages.Ack,
    "need": messages.Need,
    "plan-document": messages.PlanDocument,
    "summary-document": messages.SummaryDocument,
    "event": records.Event,
    "run-summary": records.RunSummary,
}


def schema_files() -> dict[str, str]:
    """By file name."""
    return {
        f"{name}.json": json.dumps(TypeAdapter(kind).json_schema(), indent=2) + "\n" for name, kind in _EXPORTED.items()
    }
