import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray


def test_tensorboard_reads_the_same_numbers_as_the_metrics_file(lab):
    run = lab.run("simulate", lab.config(nodes=2, rounds=3), "--tensorboard", out="out")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    losses = {event.step: float(make_ndarray(event.tensor_proto)) for event in events.Tensors("loss")}
    assert losses == pytest.approx(dict(enumerate(run.column("loss", float), 1)))
