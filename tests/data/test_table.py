import io

import numpy as np
import pandas as pd
import pytest

from fednode.data import delimited
from fednode.data.load import read_for_model
from fednode.errors import UsageError
from fednode.schemas.dataset import DataDescription

CLEAN = """size,colour,price,label
1.5,red,1200,cat
2.25,blue,900,dog
-3,red,15000,cat
4.5,green,40,dog
0.125,blue,7,cat
6,green,2500,dog
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ALL = {"holdout": 0, "normalize": False}


def same(a, b):
    return np.array_equal(a.train.x, b.train.x) and np.array_equal(a.train.y, b.train.y)


def test_columns_become_numbers_and_one_input_for_each_category(load, write):
    data = load(write("t.csv", CLEAN), holdout={"by": "last", "fraction": 0.3}, normalize=False)
    assert data.test.x.tolist() == [[1, 0, 0, 7, 0.125], [0, 1, 0, 2500, 6]]
    assert (data.test.y.tolist(), data.description.classes) == ([0, 1], ("cat", "dog"))


def test_scaling_comes_from_the_training_rows_alone(load, write):
    data = load(write("t.csv", CLEAN), holdout={"by": "last", "fraction": 0.3})
    training = FRAME.price[:4].to_numpy()
    assert data.test.x[:, 3] == pytest.approx((np.array([7, 2500]) - training.mean()) / training.std())


@pytest.mark.parametrize(
    "text",
    [
        EUROPEAN,
        EUROPEAN.replace("15000", "15.000"),
        "sep=;\n" + EUROPEAN,
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Pets, March\n,,,\n\n" + CLEAN,
        CLEAN.replace("\n4.5", "\n\n,,,\n  \n4.5") + ",,,\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("cat\n", "cat,\n"),
        CLEAN.replace(",", " , ").replace("size", " SIZE").replace("label", "Label"),
        CLEAN.replace("900,dog", "900, DOG\u00a0").replace("-3,red", "\u22123,Red"),
        CLEAN.replace("40,dog", "40,dog.").replace("7,cat", "7,\uff43\uff41\uff54"),
        CLEAN.replace("15000", '"15,000"').replace(",red", ', "red"'),
        CLEAN.replace("colour", '"colour\n"'),
        FRAME[["label", "price", "size", "colour"]].to_csv(index=False),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(load, write, text):
    assert same(load(write("t.csv", text)), load(write("clean.csv", CLEAN)))


def test_workbooks_parquet_and_frames_give_the_csv_result(load, write, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="About", index=False)
        FRAME.to_excel(book, sheet_name="Pets", index=False, startrow=3, startcol=1)
    FRAME.set_axis([9, 3, 4, 1, 0, 7]).astype({"colour": "category"}).to_parquet(tmp_path / "t.parquet")
    clean = load(write("t.csv", CLEAN))
    for source in (tmp_path / "t.xlsx", tmp_path / "t.parquet", FRAME, (FRAME.drop(columns="label"), FRAME.label)):
        assert same(load(source), clean)


@pytest.mark.parametrize("clean", [CLEAN, EUROPEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("red", '"red"')])
@pytest.mark.parametrize(
    "last", ["", "\n,,,\n", "1 200,red,n/a,cat", "1,red,oops,cat", '1,"a\nb",2,cat', '1,red,2,"cat\n1,red,2,dog']
)
def test_a_long_file_is_read_by_the_same_rules_as_a_short_one(load, write, monkeypatch, clean, last):
    header, body = clean.split("\n", 1)
    path = write("t.csv", f"Title\n{header}\n{body * 20}{last.replace(',', header[4])}")

    def outcome():
        try:
            return load(path, missing="mean").train.x.tolist()
        except UsageError as error:
            return str(error)

    short = outcome()
    monkeypatch.setattr(delimited, "HEAD_SIZE", 500)
    assert outcome() == short


def with_column(name, values):
    return FRAME.assign(**{name: values}).to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("Title\n\n" + CLEAN.replace("900", ""), "row 5, column 'price': the empty cell", {"missing": "mean"}),
        (CLEAN.replace("900", "N/A"), "row 3, column 'price': 'N/A' has no value", {"missing": "drop"}),
        (CLEAN.replace("40,dog", "40,"), "row 5, column 'label'", {"missing": "drop"}),
        (CLEAN.replace("green", "NA"), "row 5, column 'colour'.*data.categorical", {"categorical": "colour"}),
        (CLEAN.replace("900", "9OO"), "row 3, column 'price': '9OO' is not a number", {"ignore": "price"}),
        (CLEAN.replace("900", "inf"), "row 3, column 'price'", {"ignore": "price"}),
        (with_column("PatientID", [7, 3, 9, 1, 4, 5]), "row 2, column 'PatientID'.* an id", {"numeric": "patientid"}),
        (FRAME.to_csv().replace("\n0,", "\n9,"), "row 2, column 'unnamed 1'.* row number", {"ignore": "unnamed 1"}),
        (with_column("day", "01/02/2024"), "row 2, column 'day'.* a date", {"ignore": "Day"}),
        (with_column("zip", "01234"), "row 2, column 'zip'.* a code", {"categorical": "zip"}),
        (with_column("share", "12%"), "row 2, column 'share'.* a sign or a unit", {"ignore": "share"}),
        ("a;label\n1.234;x\n2.500;y\n7;x\n", "row 2, column 'a'.*data.decimal", {"decimal": ","}),
        (CLEAN.replace("red", "rosé").encode("cp1252"), "not utf-8 text.*data.encoding", {"encoding": "cp1252"}),
        (CLEAN.replace("label", "pet"), "set data.label", {"label": "PET"}),
        (CLEAN.replace("2.25", '"2,25"'), "row 3, column 'size'.*decimal mark", None),
        (CLEAN.replace("2.25", "2,25"), "row 3: .* has 4 cells, but this row has 5", None),
        (CLEAN.replace("900,dog", '900,"dog'), "row 3: a quotation mark", None),
        (CLEAN + "11.4,Total,19647,cat\n", "row 8, column 'colour'.*totals", None),
        (CLEAN.replace("price", "Size"), "columns 1 and 3 are both headed", None),
        (CLEAN.splitlines()[0], "no rows", None),
        ("", "no rows", None),
    ],
)
def test_a_doubtful_file_is_refused_and_the_proposed_key_mends_it(load, write, text, message, fix):
    path = write("t.csv", text)
    with pytest.raises(UsageError, match=rf"t\.csv.*{message}"):
        load(path)
    if fix:
        assert np.isfinite(load(path, **fix).train.x).all()


def test_what_is_filled_or_dropped_is_reported(load, write):
    path = write("t.csv", CLEAN.replace("900", ""))
    filled, dropped = load(path, missing="mean", **ALL), load(path, missing="drop", **ALL)
    assert np.float32(FRAME.price.drop(1).mean()) in filled.train.x[:, 3]
    assert "filled 1 empty cell" in filled.summary
    assert len(dropped.train) == 5
    assert "dropped 1 of 6 rows" in dropped.summary


def test_a_misspelt_ignored_column_is_refused(load):
    with pytest.raises(UsageError, match="no input column 'prise'; did you mean 'price'"):
        load(FRAME, ignore="prise")


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ([10, 2, 9] * 40, "classification", ("2", "9", "10")),
        ([1.0, 0.0] * 60, "classification", ("0", "1")),
        ([True, False] * 60, "classification", ("false", "true")),
        ([0.5, 1.5] * 60, "regression", ()),
        (np.arange(120) * 7 + 25, "regression", ()),
    ],
)
def test_the_task_follows_from_the_labels(load, labels, task, classes):
    description = load(pd.DataFrame({"a": np.sin(range(120)), "target": labels})).description
    assert (description.task, description.classes) == (task, classes)


def test_labels_that_could_be_classes_or_amounts_need_the_task(load):
    frame = pd.DataFrame({"a": np.sin(range(200)), "target": np.arange(200) % 50})
    with pytest.raises(UsageError, match="set task"):
        load(frame)
    assert load(frame, top={"task": "classification"}).description.outputs == 50
    y = load(frame, top={"task": "regression"}).train.y
    assert (y.shape, y.dtype) == ((160, 1), np.float32)
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=1e-5)


def test_named_classes_fix_the_order_and_may_differ_in_case_alone(load):
    frame = FRAME.assign(label=["a", "A"] * 3)
    data = load(frame, classes=["b", "a", "A"], holdout={"by": "last", "fraction": 0.3})
    assert (data.test.y.tolist(), data.description.outputs) == ([1, 2], 3)


def test_a_site_column_names_the_nodes_and_is_no_input(load):
    frame = FRAME.assign(site=["São Paulo", "são paulo ", "São Paulo", "all", "東京", "all"])
    data = load(frame, partition={"kind": "column", "name": "Site"}, **ALL)
    sizes = {node: len(rows) for node, rows in data.rows.items()}
    assert (sizes.pop("Sao-Paulo"), sizes.pop("site-all"), list(sizes.values())) == (3, 2, [1])
    assert data.description.input_shape == (5,)
    with pytest.raises(UsageError, match="would both be node 'a-b'"):
        load(FRAME.assign(site=["a b", "a/b"] * 3), partition={"kind": "column", "name": "site"})


def test_a_new_file_gets_the_runs_scaling_from_the_stored_description(load, write):
    data = load(write("t.csv", CLEAN), holdout={"by": "last", "fraction": 0.3})
    description = DataDescription.model_validate_json(data.description.model_dump_json())
    new = write("new.csv", "Orders\nid;PRICE;colour;size\n1;7;Blue;0,125\n\n2;2500;green;6\n")
    result = read_for_model(description, new, need_labels=False)
    assert np.array_equal(result.examples.x, data.test.x)
    assert result.origins.tolist() == [3, 5]
    assert "'id' not used" in result.notes[0]
    with pytest.raises(UsageError, match="no label column 'label'"):
        read_for_model(description, new, need_labels=True)
    with pytest.raises(UsageError, match="row 2, column 'colour': 'pink' is not one of this run's categories"):
        read_for_model(description, write("pink.csv", CLEAN.replace("red", "pink")), need_labels=True)
