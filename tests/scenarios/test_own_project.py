import csv
import json


def test_from_a_starter_project_to_predictions(lab):
    lab.run("init", "motors")
    assert "exists already" in lab.run("init", "motors", status=2).output
    table = lab.run("partition", "motors/federation.yaml", out="devices").output
    assert ["node", "idle", "running", "worn", "total"] in [line.split() for line in table.splitlines()]
    assert "Devices also need ../motors/model.py" in table
    assert str(lab.folder) not in (lab.folder / "devices/federation.yaml").read_text()
    run = lab.run("simulate", "motors/federation.yaml", out="out")
    scores = json.loads(lab.run("evaluate", "out", "devices/test.csv").output.splitlines()[-1])
    assert scores["accuracy"] == run.summary["accuracy"] > 0.9
    (lab.folder / "new.csv").write_text("Current;vibration;temperature\n0,4;0,2;22\n3,7;2,1;48\n")
    predicted = lab.run("predict", "out", "new.csv", "--best", out="predicted.csv")
    with predicted.path.open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["idle", "worn"]
    url, config = lab.broker().url, "devices/federation.yaml"
    lab.start(
        "join", config, "--broker", url, "--node", 0, "--data", "devices/nodes/0.csv", "--set", "round.wait_for=1"
    )
    assert (
        lab.run("coordinator", config, "--broker", url, "--set", "round.wait_for=1", out="real").summary["accuracy"]
        > 0.8
    )
