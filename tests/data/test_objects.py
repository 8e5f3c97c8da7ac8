import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, TensorDataset

from fednode.data.examples import ArrayExamples
from fednode.data.load import read_for_model
from fednode.errors import UsageError

X, Y = np.random.default_rng(0).normal(5, 2, (40, 3)), np.arange(40) % 3
TENSORS = TensorDataset(torch.tensor(X), torch.tensor(Y))
OWN_MODEL = {"model": "(own)"}


class Noisy(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return torch.tensor(X[index]) + torch.rand(3) / 100, ["cat", "dog", "eel"][Y[index]]


@pytest.mark.parametrize(
    "test",
    [
        (X, Y),
        (X.tolist(), Y.tolist()),
        (X, Y[:, None].astype(float)),
        TENSORS,
        ConcatDataset([Subset(TENSORS, range(10)), Subset(TENSORS, range(10, 40))]),
    ],
)
def test_arrays_reach_the_model_unscaled_as_float32(load, test):
    data = load(test, test=test)
    assert isinstance(data.train, ArrayExamples)
    assert np.array_equal(data.test.x, X.astype(np.float32))
    assert np.array_equal(data.test.y, Y)
    assert (data.test.x.dtype, data.test.y.dtype) == (np.float32, np.int64)


@pytest.mark.parametrize("part", [(X, Y), TENSORS, Noisy(), list(zip(X, Y, strict=True))])
def test_a_list_or_dict_gives_each_node_its_own(load, part):
    assert list(load([part, part]).rows) == ["0", "1"]
    data = load({"north pole": part, "b": part})
    assert [(node, len(rows)) for node, rows in data.held_out_rows.items()] == [("north-pole", 8), ("b", 8)]
    assert data.train.take(data.rows["b"])[0].shape == (32, 3)


def test_random_transforms_keep_working_and_loading_leaves_the_generator_alone(load):
    state = torch.get_rng_state()
    data = load(Noisy(), test=Noisy(), partition="sorted")
    assert torch.equal(state, torch.get_rng_state())
    (first, labels), (second, _) = (data.test.take(np.array([5, 0, 1])) for _ in range(2))
    assert not np.array_equal(first, second)
    assert first == pytest.approx(X[[5, 0, 1]], abs=0.011)
    assert labels.tolist() == [2, 0, 1]


def test_tokens_stay_integers_with_a_class_for_each_position(load):
    tokens = np.arange(240, dtype=np.int32).reshape(40, 6) % 50
    targets = np.where(tokens == 3, -100, tokens)
    data = load((tokens, targets), test=(tokens, targets), top=OWN_MODEL)
    assert (data.test.x.dtype, data.description.outputs) == (np.int64, 50)
    assert np.array_equal(data.test.y, targets)
    assert load((tokens, Y)).train.x.dtype == np.float32


def test_class_numbers_are_kept_when_one_is_absent(load):
    data = load((X, Y * 2), top=OWN_MODEL)
    assert (set(data.train.y), data.description.outputs) == ({0, 2, 4}, 5)
    assert load((X, Y % 2 * 2 - 1)).description.classes == ("-1", "1")


def test_float_targets_are_regression_and_normalize_scales_both_sides(load):
    data = load((X, X[:, :2]), normalize=True)
    assert (data.description.task, data.train.y.shape) == ("regression", (32, 2))
    assert data.train.y == pytest.approx(data.train.x[:, :2], abs=1e-5)
    assert data.train.x.std(axis=0) == pytest.approx(1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((X, Y[:5]), "x has 40 examples but y has 5"),
        ((np.where(X[7, 1] == X, np.nan, X), Y), "example 7: x holds nan"),
        (([[1, 2], [3], [4]], [0, 1, 0]), "differ in shape"),
        (DataLoader(TENSORS), r"give its \.dataset"),
        (TensorDataset(torch.ones(3, 2)), "must be a Dataset of"),
        ([(X, Y), (X[:, :2], Y)], r"shape \[2\] at node '1'"),
    ],
)
def test_unusable_objects_are_refused(load, source, message):
    with pytest.raises(UsageError, match=message):
        load(source)


def test_a_users_function_runs_once_and_draws_the_same_in_every_process(load, write, tmp_path):
    code = f"""
import numpy as np, torch
def load():
    with open({str(tmp_path / "calls")!r}, "a") as file:
        file.write("x")
    x, y = torch.randn(30, 2), np.random.randint(2, size=30)
    return (x[:20], y[:20]), (x[20:], y[20:])
"""
    source = f"{write('mine.py', code)}:load"
    first = load(source)
    assert (len(first.train), len(first.test), (tmp_path / "calls").read_text()) == (20, 10, "x")
    torch.rand(1)
    assert np.array_equal(first.train.x, load(source).train.x)


def test_an_error_in_a_users_function_names_its_line(load, write):
    path = write("mine.py", "def load():\n    return 1 / 0\n")
    with pytest.raises(UsageError, match=r"ZeroDivisionError.*mine\.py, line 2"):
        load(f"{path}:load")


def test_an_npz_in_keras_layout_gives_images_and_its_own_test_set(load, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 6, 5, 3), np.uint8)
    np.savez(tmp_path / "k.npz", x_train=pixels, y_train=Y[:, None], x_test=pixels[:4], y_test=Y[:4, None])
    data = load(tmp_path / "k.npz", augment=True)
    assert np.array_equal(data.test.x, pixels[:4].transpose(0, 3, 1, 2) / np.float32(255))
    np.savez(tmp_path / "o.npz", x=np.array([{}]), y=Y)
    with pytest.raises(UsageError, match=r"o\.npz cannot be read"):
        load(tmp_path / "o.npz")


def save_images(folder, classes, size=(6, 4)):
    for name in classes:
        (folder / name).mkdir(parents=True)
        for index in range(5):
            grey = name == "cat"
            Image.new("L" if grey else "RGB", size, 51 if grey else (255, 0, 0)).save(folder / name / f"{index}.png")


def test_image_folders_take_their_classes_from_the_subfolders(load, tmp_path):
    save_images(tmp_path / "train", ["cat", "dog"])
    save_images(tmp_path / "test", ["dog"])
    data = load(tmp_path)
    assert (data.description.classes, data.train.x.shape) == (("cat", "dog"), (10, 3, 4, 6))
    assert data.train.x[data.train.y == 0] == pytest.approx(0.2)
    assert (data.test.y.tolist(), data.test.x[0, :, 0, 0].tolist()) == ([1] * 5, [1, 0, 0])
    new = read_for_model(data.description, tmp_path / "train/cat/3.png", need_labels=False)
    assert (new.examples.x.shape, new.origins.tolist()) == ((1, 3, 4, 6), ["3.png"])


def test_each_node_may_have_an_image_folder_of_its_own(load, tmp_path):
    save_images(tmp_path / "a", ["cat"])
    save_images(tmp_path / "b", ["dog"], size=(9, 9))
    with pytest.raises(UsageError, match=r"data\.image_size"):
        load(tmp_path)
    data = load(tmp_path, image_size=8, normalize=True)
    assert (list(data.rows), data.train.x.shape) == (["a", "b"], (8, 3, 8, 8))
    assert data.train.x.std(axis=(0, 2, 3)) == pytest.approx(1, abs=1e-4)
