"""Reports, their tables, and figures in notebooks."""

import csv
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

from fednode.errors import UsageError
from fednode.launch.request import Request
from fednode.launch.start import simulate
from fednode.report import plot
from fednode.report.attendance import Mark, short
from fednode.report.export import write_report
from fednode.report.figures.catalogue import figures_of
from fednode.report.folders import read_stories
from fednode.report.groups import group_runs
from fednode.report.table import Table
from tests.report.made_up import HOSTILE, ended, large_ring, line, scoring, trained, write_run
from tests.support.lab import TOY


def labels_of(*paths):
    return [group.label for group in group_runs(read_stories(paths))]


def table_of(paths, target=None):
    return list(csv.DictReader(Table(group_runs(read_stories(paths)), target).csv().splitlines()))


def test_the_rows_are_those_of_the_runs_own_metrics_also_after_a_resume(tmp_path, mode):
    keys = {"learner": TOY, "mode": mode, "nodes": 5, "faults": {"dropout": 0.2}}
    for rounds in (3, 7):
        history = simulate(Request(None, [keys | {"rounds": rounds}], tmp_path, resume=True)).history
    (story,) = read_stories([tmp_path])
    assert len(history) == 7
    for own, read in zip(history, story.rows(), strict=True):
        known = {name: value for name, value in own.items() if value is not None}
        assert {name: read[name] for name in known} == pytest.approx(known)


def test_joined_peers_folders_are_one_run(lab):
    config = lab.config(mode="decentralized", nodes=3, rounds=4)
    peers = lab.federation(config, lab.broker().url, 3, "decentralized")[1]
    (story,) = read_stories([peer.wait().path for peer in peers])
    assert [row["aggregated"] for row in story.rows()] == [3] * 4
    assert story.rows()[-1]["loss"] == pytest.approx(sum(peer.column("loss", float)[-1] for peer in peers) / 3)


def test_seeds_are_pooled_and_groups_are_labelled_by_what_differs(tmp_path):
    scoring(tmp_path / "a", [0.2, 0.5, 0.6], seed=0)
    scoring(tmp_path / "b", [0.4, 0.7], seed=1)
    scoring(tmp_path / "c", [0.1], algorithm="fedprox", train={"lr": 0.5})
    assert labels_of(tmp_path) == ["train.lr=0.05, algorithm=fedavg", "train.lr=0.5, algorithm=fedprox"]
    points = plot(tmp_path, "accuracy-bytes").datasets["points"]
    assert [(point["x"], point["y"]) for point in points] == [(150, 0.3), (300, 0.6), (150, 0.1)]
    assert points[0]["high"] == pytest.approx(0.3 + 0.02**0.5, abs=1e-4)
    assert [point["x"] for point in plot(tmp_path / "a", "accuracy-time").datasets["points"]] == [2, 4, 6]


def test_runs_with_the_same_settings_and_seed_are_told_apart_by_their_folders(tmp_path):
    assert labels_of(scoring(tmp_path / "old", [0.1]), scoring(tmp_path / "new", [0.2])) == ["run=old", "run=new"]


def test_the_table_counts_rounds_time_and_bytes_to_the_target(tmp_path):
    for seed, accuracies in enumerate([(0.5, 0.9, 0.7), (0.1, 0.2, 0.5, 0.8), (0.3,)]):
        scoring(tmp_path / str(seed), accuracies, seed=seed)
    (row,) = table_of([tmp_path], 0.8)
    wanted = {"final": 0.6, "best": 2 / 3, "reached": 2, "rounds_to_target": 3, "seconds_to_target": 6}
    assert {name: float(row[name]) for name in wanted} == pytest.approx(wanted)
    assert float(row["bytes_to_target"]) == 450
    assert table_of([tmp_path])[0]["target"] == "0.85"
    with pytest.raises(UsageError, match="from 0 to 1"):
        table_of([tmp_path], 80)


def test_a_rounds_time_is_split_into_its_parts(tmp_path):
    nodes = [trained(1, str(node), seconds=seconds, time=1.75) for node, seconds in enumerate((0.25, 0.5, 1.5))]
    bars = plot(write_run(tmp_path / "run", [*nodes, ended(1, 0.5)]), "time").datasets["bars"]
    assert [bar["amount"] for bar in bars] == [0.5, 1, 0.25, 0.25]


def eventful(path, text="no space left", **keys):
    return write_run(
        path,
        [
            line("chosen", round=1, attempt=0, nodes=["0", "1", "2", "constructor"]),
            trained(1, "0"),
            line("dropped", round=1, node="1", reason="deadline"),
            line("dropped", round=1, node="2", reason="invalid", detail="it has a NaN"),
            line("dropped", round=1, node="constructor", reason="error", detail=text),
            ended(1, 0.5, raw_bytes=400, epsilon=1.5, metrics={"accuracy": 0.5, "loss": 1, text: 2}),
        ],
        nodes=["0", "1", "2", "constructor", "unchosen"],
        **keys,
    )


def test_a_report_says_what_became_of_each_node_and_why(tmp_path, tab):
    run = eventful(tmp_path / "run", classes=["cat", "dog"], labels={"0": [3, 4]})
    page, _ = write_report([run], tmp_path / "out")
    tab.page.set_viewport_size({"width": 360, "height": 700})
    tab.open(page.as_uri())
    tab.sees("#tiles", "ε = 1.5")
    tab.sees("#tiles", "4\N{MULTIPLICATION SIGN}")
    reasons = ["finished", "late (missed the deadline)", "refused (sent an invalid update: it has a NaN)"]
    for row, reason in enumerate([*reasons, "dropped (raised an error: no space left)", "not chosen"]):
        tab.page.locator("#grid").hover(position={"x": 100, "y": 13 + 26 * row})
        tab.sees("#cell", f"in round 1: {reason}")
    tab.page.get_by_label("only with trouble").check()
    assert not tab.grid_has(Mark.FINISHED)
    for name in ("accuracy", "nodes", "topology", "labels", "participation", "time", "traffic", "privacy"):
        tab.figure(name)
        assert Image.open(tmp_path / "out" / "figures" / f"{name}.png").width > 1000
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360


def test_hostile_text_stays_text(tmp_path, tab):
    for number, text in enumerate(HOSTILE):
        labels = {"0": [1] * len(HOSTILE)}
        keys = {"classes": HOSTILE, "labels": labels, "data": {"source": "rows.csv", "label": text}}
        eventful(tmp_path / "runs" / str(number), text, status="failed", error=text, **keys)
    page, _ = write_report([tmp_path / "runs"], tmp_path / "out.html")
    tab.page.on("dialog", lambda dialog: tab.errors.append(dialog.message))
    tab.open(page.as_uri())
    for number, text in enumerate(map(short, HOSTILE)):
        tab.page.locator("#choice").select_option(index=number)
        for selector in ("#error", "#incidents", "#table", '[data-figure="labels"] svg'):
            tab.sees(selector, text[:20])
        tab.sees("#more-figures", text)
    assert tab.page.locator("img").count() == 0
    for svg in (tmp_path / "out-figures").glob("*.svg"):
        assert not [tag for tag in ElementTree.parse(svg).iter() if tag.tag.endswith(("script", "img"))]
    with (tmp_path / "out-table.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert f"'{HOSTILE[1]}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_a_thousand_nodes_by_two_hundred_rounds_is_small(tmp_path, tab):
    run = large_ring(tmp_path / "run")
    page, _ = write_report([run], tmp_path / "out")
    assert sum(file.stat().st_size for file in page.parent.rglob("*")) < 10e6
    (run / "events.jsonl").unlink()
    tab.open(page.as_uri())
    tab.sees_round(200)
    tab.figure("compression")
    assert tab.grid_has(Mark.LATE)


def test_a_run_with_no_rounds_has_a_report(tmp_path, tab):
    run = write_run(tmp_path / "run", [], status="failed", error="no node came")
    tab.open(write_report([run], run)[0].as_uri())
    tab.sees("#error", "no node came")


def test_a_figure_shows_itself_in_a_notebook_and_is_valid_vega_lite(tmp_path):
    run = eventful(tmp_path / "run", classes=["cat"], labels={"0": [3]})
    assert plot(run)._repr_png_()[0].startswith(b"\x89PNG")
    assert plot(run, "no space left").datasets["points"][0]["y"] == 2
    for figure in figures_of(read_stories([run])[0]):
        assert figure.to_altair().to_dict()["datasets"].keys() == figure.datasets.keys()
    with pytest.raises(UsageError, match="did you mean 'topology'"):
        plot(run, "topolgy")
    with pytest.raises(UsageError, match="is not a run's folder"):
        plot(tmp_path / "absent")


def test_a_missing_library_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[report\]"'):
        plot(tmp_path)
