"""The commands that start a project, show a split, and use a trained model."""

import csv
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fednode.cli.options import Overrides, Source
from fednode.errors import UsageError

if TYPE_CHECKING:
    from fednode.runs.stored import StoredRun

app = typer.Typer()

Run = Annotated[Path, Argument(metavar="RUN", help="A finished run's folder.")]
DataFile = Annotated[Path, Argument(metavar="DATA", help="A table, an .npz or an image folder, like the run's data.")]
Best = Annotated[bool, Option("--best", help="Use the best model, not the last.")]
Node = Annotated[str | None, Option(metavar="ID", help="Use this node's own model.")]


def _tell(*lines: str) -> None:
    from fednode.wording import printable

    for line in lines:
        print(printable(line), file=sys.stderr)


def _stored(run: Path, overrides: list[str] | None) -> "StoredRun":
    from fednode.runs.config_file import parse_override
    from fednode.runs.stored import StoredRun
    from fednode.supplied import Supplied

    return StoredRun(run, [parse_override(text) for text in overrides or ()], Supplied())


@app.command()
def init(folder: Annotated[Path, Argument(metavar="[DIR]", show_default=False)] = Path()) -> None:
    """Start a project: a commented configuration, a model and a sample table."""
    from fednode.launch.project import write_project

    files = write_project(folder)
    _tell(f"Wrote {', '.join(map(str, files))}", f"Next: fednode run {files[0]}")


@app.command()
def partition(
    config: Source = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write a file for each device, and their CONFIG.")
    ] = None,
) -> None:
    """Show each node's labels, and write the nodes' files to copy to devices."""
    from fednode.launch.splitting import split_data, write_for_devices
    from fednode.runs.config_file import parse_override
    from fednode.wording import printable

    settled, split = split_data(config, [parse_override(text) for text in overrides or ()])
    table = split.label_counts()
    rows = [("node", *table.labels, "total")]
    rows += [
        (node, *map(str, counts), str(counts.sum())) for node, counts in zip(table.nodes, table.counts, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    _tell(split.summary)
    for row in rows:
        print(printable("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))))
    if out:
        plan, node, file = write_for_devices(settled, split, out)
        _tell(
            f"Wrote a file for each node to {file.parent}, and {plan}. Next:",
            *([f"  fednode coordinator {plan} --broker URL"] if settled.mode == "horizontal" else []),
            f"  fednode join {plan} --broker URL --node {node} --data {file}",
        )


@app.command()
def evaluate(run: Run, data: DataFile, best: Best = False, node: Node = None, overrides: Overrides = None) -> None:
    """Score a run's model on a labelled file, and print the scores as JSON."""
    stored = _stored(run, overrides)
    from fednode.learning import applying

    score, notes = applying.evaluate(stored, applying.trained_module(stored, node, best=best), data)
    _tell(*notes)
    print(json.dumps({"examples": score.examples, **score.metrics}))


@app.command()
def predict(
    run: Run,
    data: DataFile,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the CSV here. [default: standard output]")] = None,
    best: Best = False,
    node: Node = None,
    overrides: Overrides = None,
) -> None:
    """Apply a run's model to a file, and write a CSV of its predictions."""
    stored = _stored(run, overrides)
    if out and out.exists() and out.samefile(data):
        raise UsageError("--out would overwrite the data; name another file")
    from fednode.learning import applying
    from fednode.runs.metrics_file import as_text

    found = applying.predict(stored, applying.trained_module(stored, node, best=best), data)
    _tell(*found.notes)
    values = found.values.reshape(len(found.values), -1)
    header = [
        "source",
        *(["prediction"] if values.shape[1] == 1 else [f"prediction_{i}" for i in range(values.shape[1])]),
    ]
    columns = [found.origins.tolist(), *values.T.tolist()]
    if found.probabilities is not None and found.probabilities.ndim == 2:
        header.append("probability")
        columns.append(found.probabilities.max(-1).astype(float).round(6).tolist())
    try:
        with out.open("w", encoding="utf-8", newline="") if out else nullcontext(sys.stdout) as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header)
            writer.writerows(
                [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in zip(*columns, strict=True)
            )
    except OSError as error:
        raise UsageError(f"cannot write {out or 'the predictions'}: {error.strerror}") from None
