"""The commands that start a project, show a split, and use a trained model."""

import json
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fednode.cli.options import Overrides, Source
from fednode.cli.output import print_table, tell
from fednode.errors import UsageError
from fednode.wording import counted

if TYPE_CHECKING:
    from fednode.runs.stored import StoredRun

app = typer.Typer()

Run = Annotated[Path, Argument(metavar="RUN", help="A finished run's folder.")]
DataFile = Annotated[Path, Argument(metavar="DATA", help="A table, an .npz or an image folder, like the run's data.")]
Best = Annotated[bool, Option("--best", help="Use the best model, not the last.")]
Node = Annotated[str | None, Option(metavar="ID", help="Use this node's own model.")]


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
    tell(f"Wrote {', '.join(map(str, files))}", f"Next: fednode run {quote(str(files[0]))}")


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

    settled, split = split_data(config, [parse_override(text) for text in overrides or ()])
    table = split.label_counts()
    rows = [("node", *table.labels, "total")]
    rows += [
        (node, *map(str, counts), str(counts.sum())) for node, counts in zip(table.nodes, table.counts, strict=True)
    ]
    tell(split.summary)
    print_table(rows, right=True)
    if out:
        plan, node, file, needed = write_for_devices(settled, split, out)
        tell(
            f"Wrote a file for each node to {file.parent}, and {plan}.",
            *([f"Devices also need {', '.join(needed)}, at that place from it."] if needed else []),
            "Next:",
            *([f"  fednode coordinator {quote(str(plan))} --broker URL"] if settled.mode == "horizontal" else []),
            f"  fednode join {quote(str(plan))} --broker URL --node {node} --data {quote(str(file))}",
        )


@app.command()
def evaluate(run: Run, data: DataFile, best: Best = False, node: Node = None, overrides: Overrides = None) -> None:
    """Score a run's model on a labelled file, and print the scores as JSON."""
    stored = _stored(run, overrides)
    from fednode.learning import applying

    score, notes = applying.evaluate(stored, applying.trained_module(stored, node, best=best), data)
    tell(*notes)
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
    from fednode.cli.predictions import write_predictions
    from fednode.learning import applying

    found = applying.predict(stored, applying.trained_module(stored, node, best=best), data)
    tell(*found.notes)
    write_predictions(found, out)
    if out:
        tell(f"Wrote {counted(len(found.values), 'prediction')} to {out}")
