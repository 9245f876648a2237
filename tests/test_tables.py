"""Tables as people save them, and what their columns are taken for."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import configure, shop

from pretrain.config.data import Reading
from pretrain.data.load import load_data
from pretrain.data.readers.cells import to_numbers
from pretrain.data.readers.sources import as_source
from pretrain.data.readers.table_files import read_table
from pretrain.errors import UserError

SEEDS = pytest.mark.parametrize("seed", range(15))


def own_data(path, *overrides):
    config = configure(*overrides)
    return load_data(config.but(data=config.data.but(path=Path(path))))


def load(frame, *overrides, target="kind"):
    frame.to_csv("t.csv", index=False)
    return own_data("t.csv", f"data.target={target}", *overrides)


def assert_same_data(found, expected):
    assert found.classes == expected.classes
    assert [*found.preprocessing.categories.values()] == [
        *expected.preprocessing.categories.values()
    ]
    for split in ("train", "test"):
        a, b = getattr(found, split), getattr(expected, split)
        assert torch.equal(a.rows.tensor(), b.rows.tensor())
        assert torch.equal(a.targets, b.targets)


@SEEDS
def test_any_way_of_saving_gives_the_clean_files_result(seed, tmp_path):
    rng, frame = np.random.default_rng(seed), shop(40, seed)
    delimiter, decimal = [(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")][seed % 5]
    saved = frame.rename(columns=rng.choice([str, str.upper, lambda name: f" {name} "]))
    lines = saved.to_csv(index=False, sep=delimiter, decimal=decimal, quoting=seed % 2).splitlines()
    padding = delimiter * 3 * rng.integers(2)
    lines.insert(rng.integers(2, 40), padding)
    above = [["Sales 2024" + padding, padding], [f"sep={delimiter}"], [""], []][rng.integers(4)]
    text = rng.choice(["\n", "\r\n", "\r"]).join([*above, *lines, *[padding] * rng.integers(3)])
    path = tmp_path / "données, (1).csv"
    path.write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    assert_same_data(own_data(path, "data.target=kind"), load(frame))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_sheets_and_parquet_give_the_csvs_result(name):
    frame = shop()
    if name.endswith("xlsx"):
        frame.to_excel(name, index=False, startrow=2, startcol=1)
    else:
        frame.to_parquet(name)
    assert_same_data(own_data(name, "data.target=kind"), load(frame))


def test_one_of_several_sheets_must_be_chosen():
    with pd.ExcelWriter("t.xlsx") as book:
        shop(30).to_excel(book, sheet_name="old", index=False)
        shop(50).to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(UserError, match=r"old, 2024; choose one with data\.sheet"):
        own_data("t.xlsx")
    assert len(own_data("t.xlsx", "data.sheet=2024").train.rows) == 40


@SEEDS
def test_numbers_read_back_in_any_style(seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=30) * 10.0 ** rng.integers(0, 8, 30)).round(2)
    decimal, mark, grouping = [("point", ".", ","), ("comma", ",", "."), ("comma", ",", "\u00a0")][
        seed % 3
    ]
    style = rng.choice(["{:,.2f}", "{:.2f}", "{:+.12e}", "{:,.2f} €", "${:.2f}"])
    text = [style.format(v).translate({ord("."): mark, ord(","): grouping}) for v in values]
    np.testing.assert_allclose(
        to_numbers(pd.Series(text, dtype="string[pyarrow]"), decimal), values
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1.234;x\n2.345;y\n", r"row 2, column a: '1\.234' may have decimals or thousands"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3: 3 cells under a header of 2"),
        ("a,a\n1,2\n3,4\n", "two columns named a; rename"),
        ("a,A\n1,2\n3,4\n", "two columns named a and A, which count as the same"),
        ("1.5,0.2,7\n3,4,5\n", "holds values, not names"),
        ("red,S,1.5\nred,M,2\nblue,S,3\n", "holds values, not names"),
        ('a,b,c\n1,2,x\n3,4,"big\n5,6,y\n7,8,z\n', "row 3: a quote is not closed"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "row 4 holds totals"),
        ("a,b\n" + "".join(f"{k}.5 kg,{k % 2}\n" for k in range(30)), "'0.5 kg' is not a number"),
        (
            "a,b\n" + "".join(f"{k if k % 3 else 'unknown'},1\nunknown,2\n" for k in range(60)),
            "not a number",
        ),
        ("a,b\n", "no rows"),
        ("\n\n", "is empty"),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "day or month first"),
        ("a,b\n1,x\n1,x\n", "no column to learn from"),
    ],
)
def test_what_cannot_be_read_safely_is_refused_with_the_cause(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        own_data("t.csv")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# of rooms,city\n1,x\n2,y\n", ["# of rooms", "city"]),
        ("colour,size,\nr,S,4.5\ng,M,2\n", ["colour", "size", "column 3"]),
        (",a\nr0,5.5\nr1,2\n", ["column 1", "a"]),
        ("Exported,2024-01-05\na,b\n1,2\n3,4\n", ["a", "b"]),
        ("# made by hand, twice\na,b\n1,2\n3,4\n", ["a", "b"]),
        ("a,b\n1,2,\n3,4,\n", ["a", "b"]),
        ("a,b,\n1,2\n3,4\n", ["a", "b"]),
        ('a,b\n1,"two\nlines"\n3,x\n', ["a", "b"]),
        ("2023,2024,2025\n1,5,2\n3,4,1\n", ["2023", "2024", "2025"]),
        ("a,b\nété,1\nKöln,2\n", ["a", "b"]),
    ],
)
def test_the_header_is_found_and_no_row_is_lost(text, names, tmp_path):
    (tmp_path / "t.csv").write_text(text, encoding="cp1252")
    table = read_table(tmp_path / "t.csv")
    assert (table.names, len(table)) == (names, 2)


def test_later_files_are_read_with_the_training_files_habits(tmp_path):
    rows = "".join(f"{k},5;{k + 1:02}/01/2020;{k % 2 == 0}\n" for k in range(20))
    (tmp_path / "t.csv").write_text(f"a;day;ok\n{rows}")
    (tmp_path / "new.csv").write_text('a,day,ok\n"1,234",03/04/1970,TRUE\n')
    values = own_data("t.csv").preprocessing.values(as_source("new.csv"))
    assert values.tolist() == [[1.234, 92, 1]]


def test_the_decimal_mark_can_be_given(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1.234;x\n999;y\n")
    assert read_table(tmp_path / "t.csv", Reading(decimal="comma")).numbers("a").tolist() == [
        1234,
        999,
    ]


def test_blanks_infinities_constants_and_identifiers():
    frame = shop().assign(constant=7, row=range(300), code=[f"c{k}" for k in range(300)], empty="")
    frame.loc[:9, "price"], frame.loc[10:19, "price"], frame.loc[:9, "colour"] = np.nan, np.inf, "?"
    data = load(frame)
    assert data.preprocessing.columns == {
        "price": "numeric",
        "poids é": "numeric",
        "colour": "categorical",
    }
    assert data.train.rows.tensor().isfinite().all()
    for note in ("(constant): constant", "(identifier): row", "free text): code", "(empty): empty"):
        assert any(note in line for line in data.notes)


def test_one_slip_in_a_column_of_numbers_is_refused_with_its_row_and_column():
    frame = shop(500).astype({"price": object})
    frame.loc[123, "price"] = "12x"
    with pytest.raises(UserError, match="row 125, column price: '12x' is not a number"):
        load(frame)
    assert "price" not in load(frame, "data.ignore=price").preprocessing.columns


def test_a_few_values_that_mix_numbers_and_words_are_categories():
    data = load(
        shop().assign(doors=["2", "3", "5+"] * 100, zone=[1, 2] * 150), "data.categorical=[zone]"
    )
    assert data.preprocessing.categories["doors"] == ["2", "3", "5+"]
    assert data.preprocessing.categories["zone"] == ["1", "2"]


def test_too_many_categories_are_refused():
    with pytest.raises(UserError, match="1,001 categories and the limit is 1,000"):
        load(shop(3003).assign(town=[f"t{k % 1001}" for k in range(3003)]), "data.categorical=town")


def test_heavy_tails_and_any_scale_come_out_standard_and_go_back():
    rng = np.random.default_rng(0)
    frame = shop().assign(
        tail=rng.standard_cauchy(300), tiny=rng.normal(0, 1e-9, 300), far=1.7e9 + rng.random(300)
    )
    data = load(frame, "data.test_share=0")
    x = data.train.rows.tensor()
    np.testing.assert_allclose(x[:, :5].std(0, correction=0), 1, rtol=1e-4)
    assert x.abs().max() < 8
    restored = data.preprocessing.frame(data.preprocessing.invert(x).numpy())
    pd.testing.assert_frame_equal(
        restored, frame[restored.columns], rtol=1e-4, atol=0, check_dtype=False
    )


def test_labels_are_classes_as_typed_and_a_blank_is_no_label():
    data = load(shop(100).assign(kind=["None", "NA", "yes", "007", ""] * 20))
    assert data.classes == ["007", "NA", "None", "yes"]
    assert data.train.targets.isnan().sum() == 20


@pytest.mark.parametrize(
    ("values", "overrides", "classes"),
    [
        ([3, 10, 9], (), ["3", "9", "10"]),
        ([3, 10, 9], ("data.task=regression",), None),
        ([0.5, 1.5, 2.5], (), None),
        (["1", "1.0", "0"], (), ["0", "1"]),
        (range(300), (), None),
        (["", "?"] * 147 + list("112234"), (), ["1", "2", "3", "4"]),
    ],
)
def test_the_task_follows_the_target_unless_given(values, overrides, classes):
    assert load(shop().assign(kind=np.resize(list(values), 300)), *overrides).classes == classes


def test_preprocessing_is_fitted_on_training_rows_only():
    shop().to_csv("train.csv", index=False)
    shop(50, seed=1).assign(price=1e9, colour="new").to_csv("test.csv", index=False)
    both = own_data("train.csv", "data.target=kind", f"data.test_path={Path.cwd()}/test.csv")
    assert (
        both.preprocessing.model_dump()
        == load(shop(), "data.test_share=0").preprocessing.model_dump()
    )
    assert len(both.test.rows) == 50
    assert not both.test.rows.tensor()[:, 2:].any()


def positions(data, split):
    """The `position` column of a split's rows, which must be the first."""
    rows = getattr(data, split).rows.tensor()
    return set(data.preprocessing.invert(rows)[:, 0].round().long().tolist())


@SEEDS
def test_neither_identical_rows_nor_a_group_straddle_the_split(seed):
    rng = np.random.default_rng(seed)
    position, patient = rng.integers(400, size=150), rng.integers(70, size=150)
    kind = np.where(np.arange(150) < 2, ["rare", "rarer"] * 75, rng.choice(["a", "b"], 150))
    frame = pd.DataFrame({"position": position, "patient": patient, "kind": kind})
    score_on = rng.choice(["test", "validation"])
    data = load(frame, "data.group=patient", f"score_on={score_on}", "data.numeric=position")
    # Extremes beyond the training rows' range come back clipped, so look at the rest.
    inner = set(range(min(positions(data, "train")) + 1, max(positions(data, "train"))))
    train, test = (positions(data, split) & inner for split in ("train", "test"))
    assert not train & test
    assert not set(patient[np.isin(position, list(train))]) & set(
        patient[np.isin(position, list(test))]
    )
    assert data.train.targets.unique().tolist() == [0, 1, 2, 3]
    assert 10 <= len(data.test.rows) <= 50


def test_a_split_by_time_tests_on_the_latest_rows():
    days = np.random.default_rng(0).permutation(100)
    dates = (pd.Timestamp("2023-12-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    data = load(shop(100).assign(when=dates, kind=days + 0.5), "data.time=when")
    assert sorted(data.test.targets.tolist()) == [day + 0.5 for day in range(80, 100)]
    assert "when" not in data.preprocessing.columns


def test_training_rows_that_repeat_a_given_test_row_are_left_out():
    shop().to_csv("train.csv", index=False)
    shop()[:30].to_csv("test.csv", index=False)
    data = own_data("train.csv", "data.target=kind", f"data.test_path={Path.cwd()}/test.csv")
    assert (len(data.train.rows), len(data.test.rows)) == (270, 30)
