import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import configure, own_data
from scipy import signal
from sklearn.feature_extraction.text import TfidfVectorizer

from pretrain.config.data import NO_HINTS
from pretrain.data.augmentation import augment_signals
from pretrain.data.kinds import fit_inputs, parse_inputs
from pretrain.data.kinds.signal import log_spectrum
from pretrain.data.readers.sources import as_source
from pretrain.data.rows import Rows
from pretrain.errors import UserError

RNG = np.random.default_rng(0)
SIGNAL = ["data.kind=signal", "data.test_share=0"]
STEPS = np.arange(64)


def test_each_channel_is_scaled_on_whichever_axis_it_lies():
    x = RNG.normal([0, 101325, 20], [0.01, 3, 1], (40, 32, 3))
    x[0, 0, 0] = np.nan
    np.save("last.npy", x)
    np.save("first.npy", x.transpose(0, 2, 1))
    expected = np.nan_to_num((x - np.nanmean(x, (0, 1))) / np.nanstd(x, (0, 1)))
    for name in ("last.npy", "first.npy"):
        data = own_data(name, *SIGNAL)
        np.testing.assert_allclose(data.train.rows.tensor().mT, expected, atol=1e-5)
        assert any("1 gaps" in note for note in data.notes)
    np.testing.assert_allclose(
        data.preprocessing.invert(data.train.rows.tensor()).mT[1:], x[1:], atol=1e-4
    )


def test_the_columns_of_a_table_are_the_steps_of_a_signal():
    x = RNG.normal(size=(30, 12))
    pd.DataFrame(x).add_prefix("t").assign(label=["a", "b"] * 15).to_csv("t.csv", index=False)
    rows = own_data("t.csv", "data.target=label", *SIGNAL).train.rows.tensor()
    np.testing.assert_allclose(rows[:, 0], (x - x.mean()) / x.std(), atol=1e-5)


@pytest.mark.parametrize(
    ("signals", "shift"),
    [
        (np.sin(STEPS * RNG.uniform(0.3, 2, (200, 1)) + RNG.uniform(0, 2 * np.pi, (200, 1))), 0.1),
        (np.exp(-((STEPS - 20) ** 2) / 9) + RNG.normal(size=(200, 64)), 0),
        (np.exp(-((STEPS - 20) ** 2) / 9) * RNG.normal(size=(200, 1)), 0),
    ],
    ids=["any phase", "a faint peak", "a peak of either sign"],
)
def test_by_default_only_signals_without_a_fixed_position_are_shifted(signals, shift):
    np.save("x.npy", signals)
    inputs = own_data("x.npy", *SIGNAL).preprocessing
    hints = inputs.resolve_hints(configure().hints.but(shift="auto"), flips=False)
    assert hints.but(clean=0) == NO_HINTS.but(shift=shift)


def test_a_shift_moves_all_channels_by_whole_steps_within_its_limit():
    x = torch.arange(40.0).expand(300, 2, 40)
    moved = augment_signals(x, NO_HINTS.but(shift=0.1), torch.Generator().manual_seed(0))
    shifts = moved[:, 0, 20] - 20
    assert set(shifts.tolist()) == set(range(-4, 5))
    assert torch.equal(moved[..., 4:-4], x[..., 4:-4] + shifts[:, None, None])
    assert torch.equal(augment_signals(x, NO_HINTS, None), x)


def test_the_spectral_baseline_is_welchs_estimate():
    x = RNG.normal(size=(3, 1, 96))
    power = signal.welch(np.pad(x, [(0, 0), (0, 0), (16, 16)], "reflect"), nperseg=32, noverlap=24)
    # SciPy scales by a constant, and doubles all frequencies but the first and the last.
    ratio = log_spectrum(torch.tensor(x))[:, 1:16] - np.log(power[1][:, 0, 1:16])
    np.testing.assert_allclose(ratio, ratio.mean(), atol=1e-3)


def text_inputs(texts, rows, **settings):
    source, config = as_source(texts), configure().data.but(**settings)
    inputs = fit_inputs(source, config, {"text": "text"}, np.arange(rows))
    inputs = parse_inputs(json.loads(inputs.model_dump_json()))
    return inputs, Rows(inputs.values(source)).map(inputs), source.notes


def test_the_vocabulary_is_the_training_rows_and_new_words_are_spelled():
    inputs, rows, _ = text_inputs(["The cat sat.", "the cat ran, at that", "CAT tact tact", ""], 2)
    x = rows.tensor()
    assert (x.dtype, inputs.tokens(x[0])[:2]) == (torch.int64, ["the", "cat"])
    assert not any("tact" in token for token in inputs.vocabulary)
    assert inputs.preview(x)[2].startswith("cat tact")
    assert x[3].tolist() == [1] + [0] * (inputs.length - 1)


@pytest.mark.parametrize("text", ["привет мир", "नमस्ते दुनिया", "今日は晴れです", "สวัสดีครับ", "é 🙂"])
def test_any_script_survives(text):
    inputs, rows, _ = text_inputs([text, "[padding]"], 2)
    shown = inputs.preview(rows.tensor())
    assert [row.replace(" ", "") for row in shown] == [text.replace(" ", ""), "[padding]"]


def test_long_rows_are_cut_and_counted():
    inputs, rows, notes = text_inputs(["a b", "a b " * 3, "b a " * 10**5], 3, max_tokens=4)
    assert inputs.preview(rows.tensor()) == ["a b", "a b a b", "b a b a"]
    assert "2 of 3 rows were cut to 4 tokens" in notes[0]
    with pytest.raises(UserError, match="takes sentences"):
        inputs.values(as_source(np.eye(3)))


def test_the_text_baseline_is_tfidf_of_words_and_pairs():
    texts = [" ".join(RNG.choice(["not", "good", "bad", "film"], 3 + k % 4)) for k in range(30)]
    inputs, rows, _ = text_inputs(texts, 30)
    found = inputs.baselines(rows)["tfidf"].features(rows.tensor())
    expected = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform(texts)
    np.testing.assert_allclose(*((x @ x.T).toarray() for x in (found, expected)), atol=1e-5)


@pytest.mark.parametrize(
    "saved",
    [
        {"kind": "image", "shape": [1, 50_000, 50_000], "scale": 1},
        {"kind": "image", "shape": [3, 8, 8], "scale": [1, 1]},
        {"kind": "text", "length": 10**9, "vocabulary": ["a"], "merges": []},
        {"kind": "text", "length": 5, "vocabulary": ["a"], "merges": [["a", "b"]]},
    ],
)
def test_saved_sizes_that_cannot_be_right_are_refused(saved):
    with pytest.raises(ValueError, match="validation error"):
        parse_inputs(saved)
