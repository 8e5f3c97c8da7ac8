import numpy as np
import pytest
from pydantic import ValidationError

from fednode.jobs import TrainJob
from fednode.learning import batches
from fednode.learning.augment import augmented
from fednode.learning.batches import BatchOrder
from fednode.schemas.training import Train


def batches_of(size, round_=1, seed=1, avoid_single=False, **train):
    batcher = BatchOrder(Train(batch_size=4, **train), 0, avoid_single)
    windows = batcher.windows([TrainJob("a", round_, seed, (), {})], [np.arange(size)])
    return [rows[0, :count].tolist() for w in windows for rows, (count,) in zip(w.rows, w.counts, strict=True)]


def test_each_epoch_is_a_new_shuffle_of_all_rows():
    found = batches_of(10, epochs=2)
    assert list(map(len, found)) == [4, 4, 2] * 2
    first, second = np.concatenate(found[:3]).tolist(), np.concatenate(found[3:]).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_every_order_of_four_rows_is_about_equally_likely():
    jobs = [TrainJob("a", 1, seed, (), {}) for seed in range(24_000)]
    (window,) = BatchOrder(Train(), 0).windows(jobs, [np.arange(4)] * len(jobs))
    _, counts = np.unique(window.rows[0], axis=0, return_counts=True)
    assert len(counts) == 24
    assert 880 < counts.min() <= counts.max() < 1120


def test_steps_go_on_through_the_data_whatever_the_jobs_seed():
    by_round = [batch for round_ in (1, 2, 3) for batch in batches_of(10, round_, seed=round_, steps=2)]
    assert by_round == batches_of(10, steps=6)
    assert sorted(np.concatenate(by_round[3:])) == list(range(10))


def test_a_long_job_is_planned_in_windows_with_the_same_batches(monkeypatch):
    whole = batches_of(10, round_=2, steps=11)
    monkeypatch.setattr(batches, "_WINDOW_ROWS", 16)
    assert batches_of(10, round_=2, steps=11) == whole


@pytest.mark.parametrize(("size", "lengths"), [(9, [4, 5]), (10, [4, 4, 2]), (1, [1])])
def test_a_last_single_row_can_join_the_batch_before(size, lengths):
    assert list(map(len, batches_of(size, avoid_single=True))) == lengths


def test_augmenting_gives_every_shift_and_flip_and_nothing_else():
    image = np.arange(1, 129, dtype=np.float32).reshape(2, 8, 8)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)])
    crops = [padded[:, top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
    expected = {crop[..., ::step].tobytes() for crop in crops for step in (1, -1)}
    found = augmented(np.stack([image] * 400), np.array([7], np.uint64), step=0)
    assert {one.tobytes() for one in found} == expected


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1]),
        ({"warmup": 3}, [0.25, 0.5, 0.75, 1]),
        ({"kind": "step", "every": 2, "factor": 0.5}, [1, 1, 0.5, 0.5]),
        ({"kind": "exponential", "decay": 0.5, "warmup": 1}, [0.5, 1, 0.5, 0.25]),
        ("cosine", [1, 0.853553, 0.5, 0.146447]),
        ({"kind": "cosine", "rounds": 2, "min_lr": 0.2}, [1, 0.6, 0.2, 0.2]),
    ],
)
def test_schedules(schedule, rates):
    train = Train(lr=1, schedule=schedule)
    assert [train.lr_in(round_, 4) for round_ in (1, 2, 3, 4)] == pytest.approx(rates, abs=1e-6)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"epochs": 1, "steps": 2}, "not both"),
        ({"optimizer": "adam", "momentum": 0.9}, "no effect"),
        ({"loss": "crossentropy"}, "did you mean 'cross-entropy'"),
        ({"metrics": "f1"}, "file.py:function"),
        ({"schedule": {"kind": "cosine", "every": 3}}, "no effect"),
    ],
)
def test_settings_that_cannot_work_are_refused(train, message):
    with pytest.raises(ValidationError, match=message):
        Train(**train)
