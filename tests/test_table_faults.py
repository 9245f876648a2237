"""Ordinary tables that invite a wrong result: labels, leaks, gaps and file formats."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xlsxwriter
from helpers import configure

from pretrain.config.data import Reading
from pretrain.data.fingerprints import fingerprint
from pretrain.data.kinds import parse_inputs
from pretrain.data.kinds.table_scaling import fit_scaling
from pretrain.data.load import load_corpus
from pretrain.data.readers.sources import as_source
from pretrain.errors import UserError

ROWS = 240


def noise(**columns):
    """Two columns that say nothing about `y`, by which the rows are sorted."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 2)).round(3), columns=[*"ab"])
    frame["y"] = np.repeat(["healthy", "ill"], ROWS // 2)
    return frame.assign(**{name: np.resize(np.array(v), ROWS) for name, v in columns.items()})


def read(data, **settings):
    """The corpus of a path, or of a frame once it is saved as CSV."""
    if isinstance(data, pd.DataFrame):
        data.to_csv("t.csv", index=False)
        data = "t.csv"
    return load_corpus(configure().data.but(**{"target": "y", **settings}), data)


def predicted_values(corpus, text):
    Path("new.csv").write_text(text, "utf-8")
    inputs = parse_inputs(corpus.holdout().preprocessing.model_dump())
    return inputs.values(inputs.read("new.csv"))


@pytest.mark.parametrize("gap", ["NA", "nan", "NULL", "-", "#N/A"])
def test_among_numeric_labels_any_spelling_of_a_gap_is_no_label(gap):
    corpus = read(noise(y=["0", "1", "2", gap, gap, gap]))
    assert (corpus.classes, corpus.label_count) == (["0", "1", "2"], ROWS // 2)


def test_among_words_na_is_a_class_and_a_warning():
    corpus = read(noise(y=["EU", "NA"]))
    assert corpus.classes == ["EU", "NA"]
    assert "data.unlabelled=NA" in corpus.warnings[0]


@pytest.mark.parametrize("labels", [[-1, 0, 1], [-1.0, 1.0, 2.0], [-1, 2.5, 7.25]])
def test_minus_one_is_asked_about_in_every_format_and_matches_by_value(labels):
    frame = noise(y=labels)
    frame.to_parquet("t.parquet")
    for data in (frame, "t.parquet", (frame[["a", "b"]].to_numpy(), frame.y.to_numpy())):
        with pytest.raises(UserError, match=r"data\.unlabelled=-1"):
            read(data)
        assert read(data, unlabelled="-1").label_count == 160
        assert read(data, unlabelled="").label_count == ROWS


def test_minus_one_and_one_are_classes_and_an_unused_mark_is_reported():
    corpus = read(noise(y=[-1, 1]), unlabelled="9")
    assert corpus.classes == ["-1", "1"]
    assert corpus.warnings == ["data.unlabelled=9 matches no row of y"]
    assert read(noise(y=[-1, 1])).classes == ["-1", "1"]


def test_unicode_forms_are_one_class_and_case_is_a_question():
    corpus = read(noise(y=["e\u0301", "\u00e9", "x"]))
    assert (corpus.classes, corpus.targets[:3].tolist()) == (["x", "é"], [1, 1, 0])
    for other in ("BIG", "big."):
        with pytest.raises(UserError, match=r"differ only in case.*data\.task"):
            read(noise(y=["big", other, "small"]))
    assert read(noise(y=["a", "A"]), task="classification").classes == ["A", "a"]


def test_classes_that_only_the_test_rows_have_are_named_or_refused():
    test = noise(y=["ill", "dead"], a=np.arange(ROWS) / 7)
    test.to_csv("test.csv", index=False)
    assert "dead" in read(noise(), test_path=Path("test.csv")).holdout().warnings[-1]
    test.replace("ill", "sick").to_csv("test.csv", index=False)
    with pytest.raises(UserError, match=r"test rows' labels \(dead, sick\)"):
        read(noise(), test_path=Path("test.csv")).holdout()


@pytest.mark.parametrize(
    ("labels", "classify", "close_call"),
    [
        (range(10), True, False),
        (range(1, 27), True, True),
        (np.random.default_rng(0).poisson(4, ROWS), True, True),
        (np.random.default_rng(0).geometric(0.15, ROWS), False, True),
        (np.random.default_rng(0).integers(10**5, size=ROWS), False, False),
    ],
)
def test_one_rule_decides_the_task_and_a_close_call_says_so(labels, classify, close_call):
    frame = noise(y=labels)
    for data in (frame, (frame[["a", "b"]].to_numpy(), frame.y.to_numpy())):
        corpus = read(data)
        assert (corpus.classes is not None) == classify
        assert any("data.task=" in warning for warning in corpus.warnings) == close_call


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", [*range(ROWS - 1), 7]),
        ("patient_id", 1000 + np.arange(ROWS) // 2),
        ("Subject", np.arange(ROWS) // 12),
        ("visit no.", 3 * (np.arange(ROWS) // 4)),
        ("", [*range(180), *range(60)]),
        ("n", [*range(180), *range(60)]),
        ("serial", 5000 + np.arange(ROWS) // 2),
        ("uuid", 10**18 + np.arange(ROWS) // 2),
        ("code", [f"P{k // 3}" for k in range(ROWS)]),
    ],
)
def test_a_repeated_id_is_no_input_and_stays_on_one_side(name, values):
    frame = noise()
    frame.insert(0, name, values)
    corpus = read(frame)
    assert list(corpus.columns.inputs) == ["a", "b"]
    for data in (corpus.holdout(), *corpus.folds(3, 0)):
        assert not set(frame[name][data.train.ids]) & set(frame[name][data.test.ids])


def test_measurements_that_resemble_ids_stay_inputs():
    rng = np.random.default_rng(0)
    columns = {
        "hour": range(24),
        "year": range(1990, 2020),
        "key": rng.integers(12, size=ROWS),
        "heat_index": rng.integers(70, 120, ROWS),
        "grade": rng.integers(1, 17, ROWS),
    }
    assert list(read(noise(**columns)).columns.inputs) == ["a", "b", *columns]


def test_an_id_that_cannot_be_kept_on_one_side_is_a_warning():
    corpus = read(noise(store_id=range(12), day=np.arange(ROWS) // 12), time="day")
    assert len(corpus.holdout().train.ids) == 192
    assert "data.group=store_id" in corpus.holdout().warnings[0]


def test_speakers_stay_together_however_many_classes_but_an_id_of_the_class_does_not():
    frame = noise(y=[*"abcdefghijklmnopqrst"], speaker_id=np.arange(ROWS) // 20)
    assert len(set(read(frame).units)) == 12
    corpus = read(frame.drop(columns="speaker_id").assign(letter_id=frame.y))
    assert (list(corpus.columns.inputs), len(corpus.holdout().test.ids)) == (["a", "b"], 48)


def test_a_test_files_dates_are_read_as_the_training_files():
    noise(day=["25/03/2020", "01/02/2020"]).to_csv("train.csv", index=False)
    noise(day=["02/01/1970"], a=[9]).to_csv("test.csv", index=False)
    corpus = read("train.csv", test_path=Path("test.csv"))
    assert set(corpus.sources[1].inputs.days("day")) == {1}


def test_a_merged_cell_serves_all_its_rows_and_blank_groups_are_counted():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range(0, 0, 0, 2, "Visits")
        sheet.write_row(1, 0, ["ward", "a", "y"])
        for row in range(2, 64):
            sheet.write_row(row, 1, [row / 7, "uv"[row % 2]])
        for first in range(2, 62, 3):
            sheet.merge_range(first, 0, first + 2, 0, f"w{first}")
    corpus = read("t.xlsx", group="ward")
    assert corpus.units.tolist() == [*np.arange(60) // 3, 20, 21]
    assert corpus.warnings[-1].startswith("2 rows have no ward")


def test_a_column_that_restates_the_target_is_named():
    rng = np.random.default_rng(1)
    frame = noise(y=rng.integers(3, size=ROWS))
    frame = frame.assign(outcome=frame.y.map({0: "left", 1: "stayed", 2: "moved"}))
    frame = frame.assign(
        score=frame.y + rng.random(ROWS), useful=frame.y + rng.normal(0, 0.4, ROWS)
    )
    assert "y can be read off score, outcome alone" in read(frame).warnings[0]
    prices = noise(y=rng.lognormal(size=ROWS))
    prices = prices.assign(log=np.log(prices.y), useful=np.log(prices.y) + prices.a / 4)
    assert "y can be read off log alone" in read(prices).warnings[0]


def test_no_column_of_a_wide_table_restates_few_labels_by_luck():
    rng = np.random.default_rng(0)
    for rows in (12, 30, 60):
        assert not read((rng.normal(size=(rows, 5000)), np.arange(rows) % 2)).warnings


def test_codes_and_names_are_dropped_with_a_note():
    rng = np.random.default_rng(0)
    tickets = [f"{rng.choice(['', '', '', 'PC '])}{rng.integers(10**4, 10**6)}" for _ in range(200)]
    boats = [*map(str, range(1, 17)), "A", "B", "C", "D", "13 15", "C D", ""]
    corpus = read(noise(ticket=tickets, surname=[f"n{k}" for k in range(80)], boat=boats))
    assert corpus.columns.inputs == {"a": "numeric", "b": "numeric", "boat": "categorical"}
    assert "dropped (identifier or free text): ticket, surname" in corpus.notes


def test_a_table_of_sentences_alone_is_text():
    sentences = [f"this is review number {k}" for k in range(ROWS)]
    frame = noise(review=sentences, id=range(ROWS))
    assert "review" not in read(frame).columns.inputs
    assert read(frame, text="review").columns.inputs == {"review": "text"}
    inputs = read(frame.drop(columns=["a", "b"])).holdout().preprocessing
    assert (inputs.kind, inputs.identifiers) == ("text", ["id"])


def test_a_signal_keeps_its_constant_steps_in_order():
    corpus = read(noise(c=[0], d=range(ROWS), id=range(ROWS), site=[*"pq"]), kind="signal")
    assert list(corpus.columns.inputs) == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.csv.gz", {}),
        ("t.csv.bz2", {}),
        ("t.tsv.xz", {"sep": "\t"}),
        ("t.csv.zip", {}),
        ("t.data", {}),
        ("t.txt", {"sep": " "}),
        ("r.txt", {"sep": " ", "index": True, "index_label": False, "quoting": 2}),
        ("r.tsv", {"sep": "\t", "index": True, "index_label": False}),
    ],
)
def test_other_text_formats_give_the_csvs_rows(name, options):
    frame = noise(y=["not ill", "ill"])
    # R leaves the row names without a header, and here the last column starts with blanks.
    if name == "r.tsv":
        frame.loc[:99, "y"] = ""
    frame.to_csv(name, **{"index": False, **options})
    assert read(name).digest == read(frame).digest


def test_columns_lined_up_with_spaces_and_no_header():
    rows = [f'{k / 8:<8}{"?" if k == 3 else k % 7:<6}{k % 2}\t"ford no {k}"' for k in range(40)]
    Path("cars.data").write_text("\n".join(rows))
    with pytest.raises(UserError, match=r"data\.header=false"):
        read("cars.data", target="3")
    corpus = read("cars.data", target="3", header=False)
    np.testing.assert_array_equal(
        corpus.sources[0].inputs.matrix(corpus.columns.inputs)[2:4], [[0.25, 2], [0.375, np.nan]]
    )


def test_without_a_header_a_missing_column_is_refused_rather_than_shifted():
    noise(c=[1.5, 4.5])[["a", "y", "b", "c"]].to_csv("t.data", index=False, header=False)
    inputs = read("t.data", target="2", header=False, ignore=["4"]).holdout().preprocessing
    Path("new.csv").write_text("1,,2,3\n")
    assert inputs.values(inputs.read("new.csv", Reading(header=False))).tolist() == [[1, 2]]
    Path("new.csv").write_text("1,2,3\n")
    with pytest.raises(UserError, match="3 columns and the training file had 4"):
        inputs.values(inputs.read("new.csv", Reading(header=False)))


def test_declared_types_hold():
    frame = noise(zone=[10, 20, 30], y=range(5, 155, 5))
    head = "@relation t\n@attribute a numeric\n@attribute b real\n"
    head += (
        f"@attribute y {{{','.join(map(str, range(5, 155, 5)))}}}\n@attribute zone {{10,20,30}}\n"
    )
    Path("t.arff").write_text(f"{head}@data\n{frame.to_csv(index=False, header=False)}")
    declared = frame.astype({"zone": "category", "y": "category"})
    declared.to_parquet("t.parquet")
    for data in ("t.arff", "t.parquet", as_source(declared)):
        dataset = read(data).holdout()
        assert dataset.preprocessing.categories == {"zone": ["10", "20", "30"]}
        assert len(dataset.classes) == 30


def test_a_column_of_vectors_is_numbers():
    vectors = np.random.default_rng(0).normal(size=(ROWS, 3))
    frame = noise().assign(v=[None, *vectors[1:].tolist()])
    frame.to_parquet("t.parquet")
    vectors[0] = np.nan
    for corpus in (read("t.parquet"), read(frame)):
        found = corpus.sources[0].inputs.matrix(corpus.columns.inputs)
        np.testing.assert_array_equal(found[:, 2:], vectors)


@pytest.mark.parametrize("code", [-999, -200, 9999])
def test_a_code_for_a_gap_is_asked_about_and_then_is_one_everywhere(code):
    frame = noise(y=np.arange(ROWS) / 70)
    frame.loc[:19, ["a", "y"]] = code
    arrays = (frame[["a", "b"]].to_numpy(), frame.y.to_numpy())
    for data in (frame, arrays):
        with pytest.raises(UserError, match=rf"data\.missing={code} "):
            read(data)
        assert read(data, missing=configure("data.missing=nan").data.missing).label_count == ROWS
        corpus = read(data, missing=[str(code)])
        assert (corpus.label_count, corpus.holdout().preprocessing.flagged) == (ROWS - 20, [0])
    values = predicted_values(read(frame, missing=[str(code)]), f"a,b\n{code}.0,2\n")
    np.testing.assert_array_equal(values, [[np.nan, 2]])


@pytest.mark.parametrize("values", [[-999, 0, 1], [-999, 0, 700, 2000], [98, 99, 1, 2, 3, 4, 5]])
def test_codes_are_noticed_beside_few_values_wide_ranges_and_each_other(values):
    with pytest.raises(UserError, match=r"99 stands far from the other values of c;"):
        read(noise(c=values))


def test_a_cap_or_a_heavy_tail_is_not_asked_about():
    gains = [0] * 20 + [594, 7298, 15024, 41310, 99999]
    assert not read(noise(gain=gains, change=[-3, -1, 0, 2, 5])).warnings


def test_the_network_sees_that_a_value_was_missing():
    frame = noise(test=[1, 2, 2, 2, 3], colour=["red", "blue", ""])
    frame.loc[frame.y == "ill", "test"] = np.nan
    data = read(frame).holdout()
    x, inputs = data.test.rows.tensor(), data.preprocessing
    assert inputs.owners == [0, 1, 2, 2, 3, 3]
    assert torch.equal(x[:, 3].double(), data.test.targets)
    colours = frame.colour[data.test.ids].to_numpy()
    np.testing.assert_array_equal(x[:, 4:], colours[:, None] == ["blue", "red"])
    np.testing.assert_allclose(inputs.invert(x, False)[:, 0], frame.a[data.test.ids], atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("born,y\n25/03/55,u\n13/01/80,v\n", "'25/03/55' could be in either century"),
        ("a,b,y\nkg,cm,\n1,2,u\n3,4,v\n5,7,u\n", "row 2 holds units"),
        ("a,b,y\n-,-,-\n1,2,0\n3,4,1\n5,7,0\n", "row 2 holds units"),
        ("a,y\n1,2,u\n3,4,v\n", "rows of 3 cells under a header of 2"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read("t.csv")


def test_any_encoding_but_utf8_is_stated_and_can_be_given():
    noise(y=["猫", "犬"]).to_csv("t.csv", index=False, encoding="shift_jis")
    assert "data.encoding" in read("t.csv").warnings[0]
    corpus = read("t.csv", encoding="shift_jis")
    assert (corpus.classes, corpus.warnings) == (["犬", "猫"], [])
    with pytest.raises(UserError, match=r"data\.encoding=utf-8"):
        read("t.csv", encoding="utf-8")


def test_a_short_file_in_utf8_is_read_as_utf8():
    Path("t.csv").write_text("a,town\n−1.309,Köln\n2.5,Paris\n", "utf-8")
    source = as_source("t.csv")
    assert (source.inputs.text("town").tolist(), source.warnings) == (["Köln", "Paris"], [])


def test_a_comma_in_new_rows_is_thousands_only_if_the_size_agrees():
    small = read(noise())
    for text in ("a;b\n6,096;2,617\n", 'a,b\n"6,096","2,617"\n'):
        with pytest.raises(UserError, match=r"data\.decimal"):
            predicted_values(small, text)
    large = read(noise(a=range(1000, 9000, 7), b=range(2000, 5000, 11)))
    assert predicted_values(large, "a;b\n6,096;2,617\n").tolist() == [[6096, 2617]]


def test_an_empty_row_keeps_its_place_in_new_rows_and_is_left_out_of_training():
    text = "a,b\n1.5,2\n,\n\n8.5,3\n,\n\n\n"
    gap = [np.nan, np.nan]
    found = predicted_values(read(noise()), text)
    np.testing.assert_array_equal(found, [[1.5, 2], gap, gap, [8.5, 3], gap])
    assert read("new.csv", target=None, test_share=0).row_numbers.tolist() == [2, 5]


def test_new_categories_and_changed_constants_are_unfamiliar():
    inputs = read(noise(colour=["red", "=blue"], zero=[0])).holdout().preprocessing
    Path("new.csv").write_text("a,b,colour,zero\n1,2,RED,0.0\n1,2,pink,\n1,2,'=blue,500\n")
    found = inputs.unfamiliar(inputs.read("new.csv"))
    assert {name: rows.nonzero()[0].tolist() for name, rows in found.items()} == {
        "colour": [1],
        "zero": [2],
    }


def test_too_many_one_hot_inputs_are_refused():
    frame = pd.DataFrame({f"c{k}": np.arange(900) for k in range(23)}).astype("category")
    with pytest.raises(UserError, match="20,700 categories in all and the limit is 20,000"):
        read(as_source(frame), target=None)


def test_saved_statistics_of_unequal_lengths_are_refused():
    saved = read(noise()).holdout().preprocessing.model_dump()
    with pytest.raises(ValueError, match="do not match"):
        parse_inputs(saved | {"scale": [1.0]})


def test_fingerprints_are_those_of_pandas():
    frame = noise(c=[np.nan, 1.5], colour=["red", "", "é"]).drop(columns="y")
    kinds = {"a": "numeric", "b": "numeric", "c": "numeric", "colour": "categorical"}
    expected = pd.util.hash_pandas_object(frame.assign(a=frame.a + 0.0), index=False)
    assert np.array_equal(fingerprint(as_source(frame), kinds).view(np.uint64), expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_quartiles_are_numpys(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rng.integers(20, 40), 30))
    x[rng.random(x.shape) < 0.3] = np.nan
    low, median, high = np.nanquantile(x, [0.25, 0.5, 0.75], axis=0)
    found = fit_scaling(x)
    assert (found["median"], found["scale"]) == (median.tolist(), ((high - low) / 1.349).tolist())


@pytest.mark.parametrize("names", [[2000, 2005], [850, 450], [0, 1]])
def test_a_header_of_numbers_beside_a_word_is_a_header(names):
    corpus = read(noise().rename(columns=dict(zip("ab", names, strict=True))))
    assert (len(corpus), list(corpus.columns.inputs)) == (ROWS, list(map(str, names)))
    assert not corpus.warnings


def test_a_header_of_ordered_numbers_is_in_doubt_only_if_it_looks_like_the_rows():
    ratings = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (ROWS, 3)), columns=[1, 2, 3])
    assert "data.header=false" in read(ratings, target=None).warnings[0]
    assert not read(ratings / 2, target=None).warnings
    assert not read(ratings.set_axis([450, 550, 650], axis=1), target=None).warnings
    with pytest.raises(UserError, match="holds values, not names"):
        read(ratings.set_axis([1, 3, 4], axis=1), target=None)


def test_a_sentence_and_its_label_are_a_doubtful_header():
    rows = [f"film number {k} was dull\t{k % 2}\n" for k in range(ROWS)]
    Path("t.tsv").write_text("".join(rows))
    assert "data.header=false" in read("t.tsv", target="0").warnings[0]


def test_numpys_commented_header_names_the_columns():
    np.savetxt("t.txt", noise(y=[0, 1]), header="a b y")
    assert list(read("t.txt").columns.inputs) == ["a", "b"]


def test_minus_one_among_words_is_a_warning():
    assert "data.unlabelled=-1" in read(noise(y=["cat", "dog", "-1"])).warnings[0]


def test_a_repeated_minus_99_is_asked_about_beside_a_wide_range():
    with pytest.raises(UserError, match=r"data\.missing=-99\.9 "):
        read(noise(temperature=[-99.9, -20, -4.5, 11, 38]))


@pytest.mark.parametrize(
    ("name", "ids", "shared"),
    [
        ("patient_id", np.r_[0:200, 190:230], 10),
        ("patient_id", np.arange(ROWS) // 5, 0),
        ("id", np.r_[1:201, 1:41], 0),
    ],
)
def test_fixed_test_rows_with_the_id_of_a_training_row_are_counted(name, ids, shared):
    frame = noise(y=["ill", "well"], **{name: ids})
    frame[200:].to_csv("test.csv", index=False)
    warnings = read(frame[:200], test_path=Path("test.csv")).holdout().warnings
    expected = [f"{shared} of 40 test rows have the {name} of a training row"] if shared else []
    assert [warning.split(",")[0] for warning in warnings] == expected


def test_a_spreadsheets_day_number_is_refused_as_a_date():
    corpus = read(noise(day=["2020-01-01", "2020-03-01"]))
    with pytest.raises(UserError, match="'43831' is a number where a date is needed"):
        predicted_values(corpus, "a,b,day\n1,1,43831\n")


@pytest.mark.parametrize(
    ("labelled", "unlabelled", "shared"),
    [
        ([1.5, 2.5], [1.5, 2.5, np.nan], True),
        ([1.5, 2.5], [np.nan], False),
        ([1.5, 2.5], [0], False),
        ([1.5, 2.5, np.nan], [1.5, 2.5], False),
        (["red", "blue"], ["red", "blue", "grey"], True),
        (["red", "blue"], ["grey", "green"], False),
        (["red", "blue"], ["grey", *[""] * 40], False),
    ],
)
def test_folds_share_the_unlabelled_rows_only_if_they_cover_the_others(
    labelled, unlabelled, shared
):
    frame = noise(y=["ill", "well"] * 15 + [""] * 210)
    frame["c"] = [*np.resize(labelled, 30), *np.resize(unlabelled, 210)]
    assert (read(frame).folds(2, 0)[0].shared_pool is not None) == shared


@pytest.mark.parametrize(("start", "shared"), [("the dog", True), ("το σκυλί", False)])
def test_folds_learn_their_own_vocabulary_for_another_script(start, shared):
    texts = [f"{start} sat {k}" for k in range(30)]
    texts += [f"the dog sat {'down ' * (k % 50)}{k}" for k in range(30, ROWS)]
    frame = pd.DataFrame({"text": texts, "y": ["ill", "well"] * 15 + [""] * 210})
    assert (read(frame).folds(2, 0)[0].shared_pool is not None) == shared


def test_a_signal_keeps_its_mark_for_a_gap():
    x = np.random.default_rng(0).normal(size=(40, 8))
    x[::4, 3] = -999
    data = read((x, np.arange(40) % 2), kind="signal", missing=["-999"]).holdout()
    inputs = parse_inputs(data.preprocessing.model_dump())
    assert abs(inputs.offset[0]) < 0.2
    assert np.isnan(inputs.values(inputs.read(x))[::4, 0, 3]).all()
