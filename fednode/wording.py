"""Numbers and other nodes' text, as people are shown them."""

from collections.abc import Mapping

REASONS = {
    "dropout": "dropped out",
    "offline": "went offline",
    "deadline": "missed the deadline",
    "error": "raised an error",
    "invalid": "sent an invalid update",
    "surplus": "answered after enough others had",
    "stale": "sent an update that was too old",
    "out_of_step": "was in another round than its neighbour",
    "finished": "has finished",
}


def printable(text: str) -> str:
    """Other nodes' text must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def time_text(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return (
        f"{seconds:.3g} s"
        if seconds < 120
        else f"{seconds / 60:.1f} min"
        if seconds < 7200
        else f"{seconds / 3600:,.1f} h"
    )


def scores_text(metrics: Mapping[str, float | None], spread: float | None = None) -> str:
    parts = [f"{name} {value:.4g}" for name, value in metrics.items() if value is not None and name != "accuracy"]
    if (accuracy := metrics.get("accuracy")) is not None:
        parts.insert(0, f"accuracy {accuracy:.2%}" + (f" ± {spread:.2%}" if spread else ""))
    return "  ".join(parts)
