import numpy as np
import pandas as pd
import pytest

from fednode.data.load import agree, load_data, summarise
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription, DataSummary
from fednode.supplied import Supplied

CONFIG = Config(nodes=["a", "b"], data="nodes")


def table(seed, pets, colours=("red", "blue")):
    rng = np.random.default_rng(seed)
    size = rng.normal(10 * seed, 1 + seed, 30 + seed).round(4)
    return pd.DataFrame({"size": size, "colour": np.resize(colours, len(size)), "label": rng.choice(pets, len(size))})


A, B = table(1, ["dog", "cat"]), table(5, ["Dog", "eel"], ["green"])[["label", "colour", "size"]]


def agreed(config=CONFIG, **devices):
    sent = {
        node: summarise(config, Supplied(device_data=data), node).model_dump_json() for node, data in devices.items()
    }
    description = agree(config, {node: DataSummary.model_validate_json(text) for node, text in sent.items()})
    return DataDescription.model_validate_json(description.model_dump_json())


def test_devices_number_classes_and_categories_alike_whatever_they_have_seen():
    description = agreed(a=A, b=B)
    assert description == agreed(b=B, a=A)
    assert description.classes == ("cat", "dog", "eel")
    assert description.columns[0].categories == ("blue", "green", "red")
    assert set(load_data(CONFIG, Supplied(device_data=B), ["b"], description).train.y) == {1, 2}


def test_a_folder_gives_the_arrays_that_its_files_give_on_devices(load, write, tmp_path):
    files = {node: write(f"{node}.csv", frame.to_csv(index=False)) for node, frame in (("a", A), ("b", B))}
    write("README.txt", "notes")
    write("._a.csv", "litter")
    folder, description = load(tmp_path), agreed(**files)
    assert (folder.description, folder.test) == (description, None)
    assert (folder.train.x[:, 3].mean(), folder.train.x[:, 3].std()) == pytest.approx((0, 1), abs=1e-5)
    for node, file in files.items():
        device = load_data(CONFIG, Supplied(device_data=file), [node], description)
        assert np.array_equal(device.train.x, folder.train.x[folder.rows[node]])
        assert np.array_equal(device.held_out.x, folder.held_out.x[folder.held_out_rows[node]])


def test_a_coordinator_needs_only_the_description_and_its_test_set():
    config = Config(nodes=["a", "b"], data={"source": "nodes", "test": "(own)"})
    description = agreed(config, a=A, b=B)
    device = load_data(config, Supplied(device_data=A), ["a"], description)
    coordinator = load_data(config, Supplied(test=A), [], description)
    assert (device.test, device.held_out, coordinator.rows) == (None, None, {})
    assert np.array_equal(coordinator.test.x, device.train.x)


@pytest.mark.parametrize("target", [np.linspace(101.5, 977.25, 31), np.arange(31) * 37 + 1001])
def test_a_summary_holds_no_measurement(target):
    text = summarise(CONFIG, Supplied(device_data=A.assign(label=target)), "a").model_dump_json()
    assert not [value for value in (*A["size"], *target[1:-1]) if f"{value}," in text or f'"{value}"' in text]


def test_a_summary_of_one_row_holds_no_mean():
    assert str(A["size"][0]) not in summarise(CONFIG, Supplied(device_data=A[:1]), "a").model_dump_json()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (B.drop(columns="size"), "node 'b' has no column 'size', which node 'a' has"),
        (B.assign(extra=1.5), "node 'a' has no column 'extra'"),
        (B.assign(colour=3), "'colour' holds numbers at node 'b', but text at node 'a'"),
        (B.assign(label=1), "node 'a' are text, but those of node 'b' are numbers"),
        ((np.ones((5, 2)), np.arange(5)), "arrays at node 'b', but table at node 'a'"),
    ],
)
def test_a_mismatch_names_the_node(other, message):
    with pytest.raises(UsageError, match=message):
        agreed(a=A, b=other)


@pytest.mark.parametrize(
    ("late", "message"),
    [(B, r"column 'label': the label 'eel' is not one of .*data\.classes"), (A.drop(columns="size"), "column 'size'")],
)
def test_a_late_joiner_that_does_not_fit_is_told_why(late, message):
    with pytest.raises(UsageError, match=message):
        load_data(CONFIG, Supplied(device_data=late), ["b"], agreed(a=A))


def test_classes_named_in_advance_admit_a_late_joiner():
    config = Config(nodes="open", data={"source": "nodes", "classes": ["eel", "dog", "cat"]})
    late = load_data(config, Supplied(device_data=B.assign(colour="red")), ["b"], agreed(config, a=A))
    assert set(late.train.y) == {0, 1}


def test_device_data_is_required_under_source_nodes_and_refused_elsewhere():
    with pytest.raises(UsageError, match="join --data"):
        summarise(CONFIG, Supplied(), "a")
    with pytest.raises(UsageError, match="--data is for runs with"):
        load_data(Config(), Supplied(device_data=A), ["0"])
    with pytest.raises(UsageError, match="one data set for 2 nodes"):
        load_data(CONFIG, Supplied(device_data=A), ["a", "b"], agreed(a=A))
