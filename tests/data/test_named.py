import gzip
import hashlib
import os
import pickle
import socket
import struct
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from fednode.data import download
from fednode.errors import UsageError

FASHION = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3072), np.uint8)


@pytest.fixture(autouse=True)
def no_real_download(monkeypatch, request):
    if "mirror" not in request.fixturenames:
        monkeypatch.setattr(download, "download", lambda *_, **__: pytest.fail("the data set was not found"))


def idx_files():
    files = {}
    for part in ("train", "t10k"):
        files[f"{part}-images-idx3-ubyte"] = struct.pack(">4I", 0x803, 6, 28, 28) + PIXELS[:, :784].tobytes()
        files[f"{part}-labels-idx1-ubyte"] = struct.pack(">2I", 0x801, 6) + bytes(range(6))
    return files


def test_digits_are_scikit_learns(load):
    from sklearn.datasets import load_digits

    data, digits = load("digits", holdout={"by": "last"}), load_digits()
    assert np.array_equal(data.test.x, digits.images[-359:, None] / 16)
    assert np.array_equal(data.test.y, digits.target[-359:])
    assert (data.test.x.dtype, data.test.y.dtype, len(data.train)) == (np.float32, np.int64, 1438)


def test_digits_load_without_a_heavy_import():
    code = """
import sys
from fednode.data.load import Config, Supplied, load_data
load_data(Config(), Supplied())
print({"sklearn", "torch", "pandas", "pyarrow", "PIL"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_synthetic_is_make_classification_with_the_test_rows_last(load):
    from sklearn.datasets import make_classification

    x, y = make_classification(3000, n_features=16, n_informative=12, n_classes=3, random_state=42)
    data = load("synthetic")
    assert np.array_equal(data.test.x, x[1000:].astype(np.float32))
    assert np.array_equal(data.test.y, y[1000:])
    assert np.array_equal(np.sort(data.train.x[:, 0]), np.sort(x[:1000, 0]).astype(np.float32))


def test_fashion_mnist_has_its_published_statistics(load):
    data = load("fashion-mnist", [], path=str(FASHION), normalize=True)
    assert data.description.input_mean == pytest.approx([0.2860], abs=1e-4)
    assert data.description.input_scale == pytest.approx([0.3530], abs=1e-4)
    assert data.description.classes[data.test.y[0]] == "Ankle boot"
    assert (data.train.x.shape, data.test.x.shape) == ((0, 1, 28, 28), (10_000, 1, 28, 28))


@pytest.mark.parametrize(("form", "pack"), [("{}", bytes), ("{}.gz", gzip.compress), ("MNIST/raw/{}", bytes)])
def test_idx_files_are_read_in_each_layout(load, write, tmp_path, form, pack):
    for name, content in idx_files().items():
        write(form.format(name), pack(content))
    data = load("mnist", path=str(tmp_path))
    assert np.array_equal(data.test.x.reshape(6, -1), PIXELS[:, :784] / np.float32(255))
    assert data.description.outputs == 10


def test_a_cut_off_file_is_named(load, write, tmp_path):
    for name, content in idx_files().items():
        write(f"{name}.gz", gzip.compress(content)[: -30 if "t10k-images" in name else None])
    with pytest.raises(UsageError, match=r"t10k-images-idx3-ubyte\.gz cannot be read"):
        load("mnist", path=str(tmp_path))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_is_read_from_python_and_binary_batches(load, write, tmp_path, name, binary):
    ten, labels = name == "cifar10", [5, 4, 3, 2, 1, 0]
    for stem in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"] if ten else ["train", "test"]:
        if binary:
            write(f"{stem}.bin", np.uint8(np.column_stack([*([] if ten else [[9] * 6]), labels, PIXELS])).tobytes())
        else:
            batch = {"data": PIXELS, "labels" if ten else "fine_labels": labels}
            write(f"{'cifar-10-batches-py' if ten else 'cifar-100-python'}/{stem}", pickle.dumps(batch, 2))
    data = load(name, path=str(tmp_path))
    assert np.array_equal(data.test.x, PIXELS.reshape(6, 3, 32, 32) / np.float32(255))
    assert data.test.y.tolist() == labels
    assert (len(data.train), data.description.outputs) == ((30, 10) if ten else (6, 100))


def test_a_cifar_batch_cannot_name_other_code(load, write, tmp_path):
    for stem in ("train", "test"):
        write(stem, pickle.dumps({"data": print}))
    with pytest.raises(UsageError, match=r"names builtins\.print"):
        load("cifar100", path=str(tmp_path))


@pytest.fixture
def mirror(monkeypatch):
    """Points torchvision's MNIST at a port on loopback."""
    from torchvision.datasets import MNIST

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(MNIST, "mirrors", [])

    def point_at(port, files=()):
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{port}/"])
        if files:
            monkeypatch.setattr(MNIST, "resources", [(f.name, hashlib.md5(f.read_bytes()).hexdigest()) for f in files])

    return point_at


def test_a_missing_data_set_is_downloaded_once(load, write, tmp_path, mirror):
    files = [write(f"served/{name}.gz", gzip.compress(content)) for name, content in idx_files().items()]
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mirror(server.server_port, files)
        assert len(load("mnist", path=str(tmp_path / "new")).train) == 6
        server.shutdown()
    assert len(load("mnist", path=str(tmp_path / "new")).train) == 6


@pytest.mark.parametrize("hangs", [False, True])
def test_an_unreachable_data_set_gives_one_message(load, tmp_path, mirror, monkeypatch, hangs):
    monkeypatch.setattr(download, "FIRST_BYTE_SECONDS", 0.5)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hangs:
            server.listen()
        mirror(server.getsockname()[1])
        with pytest.raises(UsageError, match=r"mnist is not in .* could not be downloaded .* set data\.path"):
            load("mnist", path=str(tmp_path))


@pytest.mark.parametrize(
    ("source", "keys", "reason"),
    [
        ("digits", {"label": "y"}, "data.label has no effect"),
        ("digits", {"path": "/data"}, "data.path has no effect"),
        ("synthetic", {"augment": True}, "data.augment has no effect"),
        ("synthetic", {"holdout": 0.5}, "data.holdout has no effect"),
        ("digits", {"top": {"nodes": "open"}}, "needs data.source: nodes"),
        ("fashionmnist", {}, "did you mean 'fashion-mnist'"),
        ("(own)", {}, "data.source: this run uses its owner's"),
    ],
)
def test_settings_that_cannot_apply_are_refused(load, source, keys, reason):
    with pytest.raises(UsageError, match=reason):
        load(source, **keys)


def test_a_test_set_that_lies_elsewhere_takes_no_hold_out(load):
    data = load("digits", test="(own)")
    assert (len(data.train), data.test) == (1797, None)
