import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from helpers import own_data

from pretrain.data import corpus as own
from pretrain.data.readers.sources import as_source
from pretrain.errors import UserError

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (40, 20, 30, 3), dtype=np.uint8)
WHOLE = "data.test_share=0"


@pytest.mark.parametrize(("order", "axes"), [("last", (0, 1, 2, 3)), ("first", (0, 3, 1, 2))])
def test_the_layout_is_recognised_and_told(order, axes):
    np.save("x.npy", PIXELS.transpose(axes))
    data = own_data("x.npy", WHOLE)
    assert f"channels {order}" in data.notes[0]
    np.testing.assert_allclose(
        data.train.rows.tensor(), PIXELS.transpose(0, 3, 1, 2) / 255, rtol=1e-6
    )


@pytest.mark.parametrize("kind", ["uint16", ">f8", "float16", "int32"])
def test_any_number_type_and_memory_order_gives_the_same_rows(kind):
    x = RNG.integers(0, 100, (30, 6))
    np.save("plain.npy", x.astype("float32"))
    np.save("other.npy", np.asfortranarray(x.astype(kind)))
    torch.testing.assert_close(
        *(own_data(name).train.rows.tensor() for name in ("plain.npy", "other.npy"))
    )


def test_labels_come_from_y_or_from_a_file_of_their_own():
    x, y = RNG.normal(size=(30, 4)), np.array(["cat", "dog", ""] * 10)
    np.savez("both.npz", X=x, y=y)
    np.save("x.npy", x)
    np.save("y.npy", y)
    for data in (own_data("both.npz"), own_data("x.npy", "data.target=y.npy")):
        assert (data.classes, data.label_count) == (["cat", "dog"], 16)
    assert own_data("both.npz", "data.task=none").label_count == 0


def test_minus_one_beside_class_numbers_must_be_explained():
    np.savez("x.npz", X=RNG.normal(size=(30, 4)), y=np.arange(30) % 3 - 1)
    with pytest.raises(UserError, match="may mean no label"):
        own_data("x.npz")
    assert own_data("x.npz", "data.unlabelled=-1").classes == ["0", "1"]
    assert own_data("x.npz", "data.unlabelled=").classes == ["-1", "0", "1"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.ones((9, 3, 5, 3))}, r"data\.layout"),
        ({"X": np.ones((2, 300, 300))}, "exceed 65,536 pixels"),
        ({"X": np.array([[{"a": 1}]])}, "Python objects"),
        ({"X": np.ones(5)}, "it needs numbers as"),
        ({"X": np.where(np.eye(9), np.nan, 1)[:, None].repeat(9, 1)}, "NaN or infinite"),
        ({"X": np.eye(5), "y": np.ones(4)}, "one value for each of the 5 rows"),
        ({"a": np.eye(5), "b": np.eye(5)}, "named X"),
    ],
)
def test_an_unusable_array_is_refused(arrays, message):
    np.savez("x.npz", **arrays)
    with pytest.raises(UserError, match=message):
        own_data("x.npz")


def test_a_large_array_is_streamed_from_its_file(monkeypatch):
    np.save("x.npy", RNG.random((4000, 32, 32), np.float32))
    stored = own_data("x.npy").train.rows.tensor()
    monkeypatch.setattr(own, "MAX_STORED_BYTES", 0)
    tracemalloc.start()
    rows = own_data("x.npy").train.rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(rows.values, np.memmap)
    assert peak < Path("x.npy").stat().st_size / 3
    assert torch.equal(rows.tensor(), stored)


def test_oblong_rows_are_asked_about_and_the_answer_holds():
    np.save("x.npy", RNG.normal(size=(30, 32, 3)))
    with pytest.raises(UserError, match=r"data\.kind"):
        own_data("x.npy")
    for kind, shape in {"image": (1, 32, 3), "signal": (3, 32), "table": (96,)}.items():
        inputs = own_data("x.npy", f"data.kind={kind}").preprocessing
        assert (inputs.kind, inputs.shape) == (kind, shape)


@pytest.mark.parametrize(
    ("names", "test_rows"),
    [
        (["x_train", "y_train", "x_test", "y_test"], 10),
        (["train_images", "train_labels", "val_images", "val_labels"], 10),
        (["Xtrain", "Ytrain", "Xtest"], 6),
    ],
)
def test_named_parts_of_an_archive_are_the_split_if_they_have_labels(names, test_rows):
    arrays = [RNG.normal(size=(30, 4)), np.arange(30) % 2, RNG.normal(size=(10, 4)), np.ones(10)]
    np.savez("x.npz", **dict(zip(names, arrays, strict=False)))
    data = own_data("x.npz")
    assert (data.classes, len(data.scored.rows)) == (["0", "1"], test_rows)
    assert (data.scored.targets == 1).all() == (len(names) == 4)


def test_a_sparse_matrix_is_read_unless_it_is_too_large():
    x = RNG.poisson(0.3, (30, 8))
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_matrix(x))
    np.testing.assert_array_equal(as_source("x.npz").inputs, x)
    np.testing.assert_array_equal(as_source(scipy.sparse.coo_array(x)).inputs, x)
    scipy.sparse.save_npz("x.npz", scipy.sparse.coo_matrix((10**6, 10**6)))
    with pytest.raises(UserError, match="made dense"):
        as_source("x.npz")


X = RNG.normal(size=(4, 3)).astype("float32")


@pytest.mark.parametrize(
    ("data", "labels"),
    [
        ((X, [0, 1, None, 1]), ["0", "1", "", "1"]),
        ((X.tolist(), ["a", float("nan"), None, "b"]), ["a", "", "", "b"]),
        ((torch.tensor(X), torch.tensor([[0], [torch.nan], [2], [1]])), ["0", "", "2", "1"]),
        ((X, pd.Series(["a", "b", None, "c"], index=[3, 2, 1, 0])), ["a", "b", "", "c"]),
        (torch.utils.data.TensorDataset(torch.tensor(X), torch.arange(4)), ["0", "1", "2", "3"]),
    ],
)
def test_python_objects_keep_their_rows_and_labels_in_order(data, labels):
    source = as_source(data)
    np.testing.assert_array_equal(source.inputs, X)
    assert source.annotations.text(source.default_target).tolist() == labels


def test_labels_beside_a_frame_do_not_replace_its_column_y():
    frame = pd.DataFrame(X, columns=["x", "y", "z"], index=[7, 5, 6, 4])
    source = as_source((frame, ["a", "b", "a", "b"]))
    np.testing.assert_array_equal(source.inputs.numbers("y"), X[:, 1])
    assert source.annotations.text(source.default_target).tolist() == ["a", "b", "a", "b"]
    with pytest.raises(UserError, match="drop it from X"):
        as_source((frame, frame["z"]))
    with pytest.raises(UserError, match="one for each of 4 rows"):
        as_source((frame, [1, 2]))
