"""Runs' folders written record by record, for tests that need exact numbers or great size."""

import json

from fednode.runs.config_file import as_yaml, build_config
from fednode.schemas.records import RunSummary
from fednode.schemas.sharing import nest, shared_settings

HOSTILE = (
    "<img src=x onerror=alert(1)></script><script>alert(2)</script>",
    '=HYPERLINK("x")\\" + alert(3) + "\\',
    "constructor",
    "__proto__",
    "a.b[0] \x00\x1b[31m $title",
)


def line(event, by="coordinator", round=0, **fields):
    return json.dumps({"event": event, "by": by, "round": round, **fields}) + "\n"


def ended(round_, accuracy, by="coordinator", **fields):
    """A round of two seconds, in which 100 bytes went up and 50 down."""
    fields = {"time": 2 * round_, "metrics": {"accuracy": accuracy, "loss": 1 - accuracy}, "bytes_up": 100} | fields
    return line("round", by, round_, selected=1, aggregated=[by], scored_on=10, bytes_down=50, **fields)


def trained(round_, node, by="coordinator", **fields):
    fields = {"examples": 10, "seconds": 0.5, "metrics": {"loss": 1 / round_}, "bytes": 100} | fields
    return line("trained", by, round_, node=node, **fields)


def overview(classes=(), labels=None, **keys):
    settings = nest(shared_settings(build_config([keys])))
    return line("overview", "", settings=settings, classes=classes, labels=labels or {})


def write_run(path, lines, status="finished", error=None, classes=(), labels=None, **keys):
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(as_yaml(build_config([keys]), path))
    summary = RunSummary(status=status, transport="mqtt", hosts="all", error=error)
    (path / "summary.json").write_text(summary.model_dump_json())
    with (path / "events.jsonl").open("w") as file:
        file.writelines([overview(classes, labels, **keys), line("began")])
        file.writelines(lines)
    return path


def scoring(path, accuracies, **keys):
    return write_run(path, (ended(round_, accuracy) for round_, accuracy in enumerate(accuracies, 1)), **keys)


def large_ring(path, nodes=1000, rounds=200):
    def lines():
        for round_ in range(1, rounds + 1):
            accuracy = 1 - 1 / (round_ + 1)
            peer = trained(round_, "@", "@") + ended(
                round_,
                accuracy,
                "@",
                train_metrics={"loss": 1 / round_},
                examples=10,
                unmixed_metrics={"accuracy": accuracy, "loss": 1 - accuracy},
                distance=1 / round_,
                raw_bytes=400,
            )
            yield from (peer.replace("@", str(node)) for node in range(nodes))
            yield line("dropped", "1", round_, node=str(round_ * 7 % nodes), reason="deadline")

    labels = {str(node): [(node + label) % 9 for label in range(10)] for node in range(nodes)}
    classes = list("0123456789")
    return write_run(path, lines(), classes=classes, labels=labels, mode="decentralized", nodes=nodes, rounds=rounds)
