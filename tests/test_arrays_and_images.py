import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import own_data
from PIL import Image

from pretrain.data import corpus as own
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


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_a_folder_of_mixed_files():
    save("d/cat/1 grey.png", np.full((8, 6), 51, np.uint8))
    save("d/cat/2 clear.png", np.zeros((8, 6, 4), np.uint8))
    save("d/dog/3 deep.png", np.full((8, 6), 65535 * 2 // 5, np.uint16))
    save("d/dog/4 large.PNG", np.full((16, 12, 3), (255, 0, 0), np.uint8))
    save("d/loose.bmp", np.zeros((8, 6, 3), np.uint8))
    save("d/dog/cut.jpg", PIXELS[0])
    Path("d/dog/cut.jpg").write_bytes(Path("d/dog/cut.jpg").read_bytes()[:800])
    Path("d/notes.txt").write_text("hello")
    Path("d/cat/._1 grey.png").write_text("a resource fork")
    data = own_data("d", WHOLE)
    colours = data.train.rows.tensor().mean((2, 3))
    expected = [[0.2] * 3, [1] * 3, [0.4] * 3, [1, 0, 0], [0] * 3]
    np.testing.assert_allclose(colours, expected, atol=1e-6)
    assert data.preprocessing.shape == (3, 8, 6)
    np.testing.assert_array_equal(data.train.targets, [0, 0, 1, 1, np.nan])
    assert data.notes[:2] == [
        "skipped, not images: 1 file",
        f"skipped, broken or too large: {Path.cwd()}/d/dog/cut.jpg",
    ]


def test_train_and_test_folders_are_the_split():
    for k, name in enumerate(["train/a", "train/b", "train/b", "Test/b", "unlabelled", "train"]):
        save(f"d/{name}/{k}.png", PIXELS[k, :, :, 0])
    data = own_data("d")
    assert (data.preprocessing.shape, data.classes) == ((1, 20, 30), ["a", "b"])
    assert (len(data.train.rows), data.label_count, data.test.targets.tolist()) == (5, 3, [1])


def test_photographs_are_turned_upright_and_scaled_down():
    Path("d").mkdir()
    turned = Image.Exif()
    turned[0x0112] = 3
    for k in range(3):
        top_white = np.zeros((300, 600), np.uint8)
        top_white[: 100 + 20 * k] = 255
        Image.fromarray(top_white).save(f"d/{k}.jpg", exif=turned)
    x = own_data("d", WHOLE).train.rows.tensor()
    assert x.shape == (3, 1, 32, 64)
    assert x[..., 0, :].max() < 0.1 < 0.9 < x[..., -1, :].min()
