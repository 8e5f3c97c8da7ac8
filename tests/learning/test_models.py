import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from fednode.errors import UsageError
from fednode.learning.models import build_module
from fednode.schemas.base import OWN
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.supplied import Supplied
from tests.learning.federation import Forward, bits, engine_for, normed, random_data, train_one

IMAGES = DataDescription(task="classification", input_shape=(1, 28, 28), outputs=10)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        ("linear", 7850),
        ("mlp", 199_210),
        ("cnn", 1_663_370),
        ("lenet", 61_706),
        ({"kind": "lenet", "padding": 0}, 44_426),
    ],
)
def test_built_in_models_have_their_published_sizes(model, size):
    module = build_module(Config(model=model), Supplied(), IMAGES)
    assert sum(parameter.numel() for parameter in module.parameters()) == size


def test_a_torchvision_model_takes_the_datas_channels_and_classes():
    module = build_module(Config(model="shufflenet_v2_x0_5"), Supplied(), IMAGES)
    assert module.eval()(torch.zeros(2, 1, 28, 28)).shape == (2, 10)


def test_the_seed_alone_decides_the_weights_of_a_model_from_a_file(tmp_path):
    (tmp_path / "net.py").write_text("import torch\ntorch.rand(3)\ndef build(): return torch.nn.LazyLinear(3)\n")
    model = {"kind": f"{tmp_path / 'net.py'}:build"}
    engines = [engine_for(random_data(), model=model, config={"seed": seed}) for seed in (1, 1, 2)]
    first, again, other = (bits(engine.initial_weights()) for engine in engines)
    assert first == again != other


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_any_dtype_trains_and_keeps_its_type(dtype):
    module = normed().to(dtype)
    module.register_buffer("mask", torch.tensor([True, False]))
    module.register_buffer("nothing", torch.empty(0))
    engine = engine_for(random_data(), module, optimizer="adam", lr=0.01)
    result = train_one(engine)
    tensors = engine.export(result.weights, {})
    assert {name: f"torch.{array.dtype}" for name, array in tensors.items()} == {
        name: str(tensor.dtype) for name, tensor in module.state_dict().items()
    }
    assert (tensors["1.num_batches_tracked"], tensors["mask"].tolist()) == (5, [True, False])
    assert np.isfinite(result.metrics["loss"])


def test_parameters_that_share_memory_stay_tied():
    module = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6))
    module[1].weight.data = module[0].weight.data
    assert engine_for(random_data(), module).layout.parts[0].size == 36 + 12


def transposed_tie():
    module = nn.Sequential(nn.Linear(6, 4), nn.Linear(4, 6))
    module[1].weight = nn.Parameter(module[0].weight.t())
    return module


class Copying(nn.Linear):
    def state_dict(self, **options):
        return {name: tensor.clone() for name, tensor in super().state_dict(**options).items()}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"module": nn.Linear(5, 3)}, r"does not fit the data, whose examples are float32\[6\].*cannot be multiplied"),
        ({"module": nn.Linear(6, 2)}, "2 outputs for 3 classes"),
        ({"module": nn.GRU(6, 3)}, "returns a tuple"),
        ({"module": lambda: 5}, "must return a torch.nn.Module, not int"),
        ({"module": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"module": nn.Flatten()}, "nothing to train"),
        ({"module": transposed_tie}, "'1.weight' is another view of '0.weight'"),
        ({"module": Copying(6, 3)}, "'weight' in its state_dict is not its parameter"),
        ({"model": {"kind": "lenet"}}, "takes images"),
        ({"model": {"kind": "resnet81"}}, "did you mean 'resnet"),
        ({"model": {"kind": OWN}}, "never travel"),
        ({"metrics": "missing.py:f"}, "train.metrics: there is no file"),
        ({"loss": "mse"}, "not for classification"),
        ({"loss": "bce"}, "for 2 classes"),
        ({"loss": lambda outputs, targets: outputs}, "one number"),
        ({"config": {"data": {"augment": True}}}, "crops and flips images"),
        ({"config": {"device": "cuda:99"}}, "set device: cpu"),
        ({"model": {"weights": "missing.pt"}}, "there is no file"),
        ({"model": {"weights": OWN, "frozen": "1"}}, "model.weights: this run uses"),
        ({"model": {"weights": OWN}, "config": {"mode": "decentralized"}}, "model.weights: this run uses"),
    ],
)
def test_what_cannot_work_is_refused_when_the_engine_is_built(settings, message):
    with pytest.raises(UsageError, match=message):
        engine_for(random_data(), **settings)


@pytest.mark.parametrize("name", ["start.pt", "start.safetensors", "model.safetensors"])
def test_a_run_starts_from_saved_weights(tmp_path, name):
    saved = normed().state_dict()
    (torch.save if name.endswith(".pt") else save_file)(saved, tmp_path / name)
    path = tmp_path if name == "model.safetensors" else tmp_path / name
    engine = engine_for(random_data(), normed, model={"weights": str(path)})
    for key, array in engine.export(engine.initial_weights(), {}).items():
        assert np.array_equal(array, saved[key])


def test_a_new_head_must_be_named_as_fresh(tmp_path):
    def build(classes=3):
        return Forward(lambda net, x: net.head(net.body(x)), body=nn.Linear(6, 4), head=nn.Linear(4, classes))

    saved, path = build(1000).state_dict(), str(tmp_path / "start.pt")
    torch.save(saved, path)
    with pytest.raises(UsageError, match=r"'head.weight' has shape \[1000, 4\].*model.fresh"):
        engine_for(random_data(), build, model={"weights": path})
    engine = engine_for(random_data(), build, model={"weights": path, "fresh": "head"})
    assert np.array_equal(engine.export(engine.initial_weights(), {})["body.weight"], saved["body.weight"])


def test_a_pickled_module_is_not_loaded(tmp_path):
    torch.save(nn.Linear(6, 3), tmp_path / "whole.pt")
    with pytest.raises(UsageError, match="holds more than tensors"):
        engine_for(random_data(), nn.Linear(6, 3), model={"weights": str(tmp_path / "whole.pt")})
