"""Each shortcut in reading and writing gives what the plain way would."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_digits

from pretrain.data.readers import cells, image_sets, named
from pretrain.data.readers.sources import Form
from pretrain.data.units import join_units
from pretrain.inference import writers


def test_the_digits_are_scikit_learns_with_or_without_its_file(monkeypatch):
    expected = np.column_stack(load_digits(return_X_y=True))
    assert np.array_equal(named._digit_rows(), expected)
    monkeypatch.setattr(named.Path, "is_file", lambda _: False)
    assert np.array_equal(named._digit_rows(), expected)


@pytest.mark.parametrize(
    "cell",
    ["", "-0", "+1", "+-1", "1.", ".5", "1e3", "1e", "1e999", "inf", "nan", "0x10", "1_0", "1,000"],
)
def test_a_cell_is_the_same_number_beside_numbers_and_beside_words(cell):
    beside = [pd.Series([cell, other], dtype="string[pyarrow]") for other in ("2", "two")]
    np.testing.assert_equal(*(cells.to_numbers(column, "point")[0] for column in beside))


def test_units_of_one_key_are_numbered_as_connected_rows_are():
    key = np.random.default_rng(0).integers(20, size=50)
    assert np.array_equal(join_units(key), connected_components(key[:, None] == key)[1])


def test_threads_read_the_same_images_and_skip_the_same_files(tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.png" for number in range(6)]
    for number, path in enumerate(paths):
        Image.new("L", (4, 4), number).save(path)
    paths[1].write_text("no image")
    paths[4].unlink()
    for limit in (0, 2**20):
        monkeypatch.setattr(image_sets, "THREADED_FILE_BYTES", limit)
        pixels, whole, *_ = image_sets.read_images(paths, Form("image", (1, 4, 4), 255))
        assert pixels[:, 0, 0, 0].tolist() == whole.tolist() == [0, 2, 3, 5]


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_floats_in_a_text_file_read_back_exactly(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(writers, "BLOCK_CELLS", 9)
    odd = np.array([0.1, -1 / 3, 1e-30, 1e30, np.nan, np.inf, 123456789], kind)
    frame = pd.DataFrame({"odd": odd, "whole": np.arange(-3, 4, dtype=kind), "text": 'a,"b"'})
    writers.write_result(tmp_path / "out.csv", frame)
    read = pd.read_csv(tmp_path / "out.csv", engine="pyarrow")
    assert read["whole"].dtype.kind == "f"
    pd.testing.assert_frame_equal(read.astype(frame.dtypes), frame, check_exact=True)
