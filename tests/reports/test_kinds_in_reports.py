"""Each kind of input and of block has a whole report, in which rows look like what they are."""

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF
from pages import figures, lettering, page_text

import pretrain
from pretrain.reports.canvas import styled
from pretrain.reports.exhibits import dendrograms
from pretrain.reports.page import write_report

SHORT = [*BRIEF, "layerwise.steps=null", "unrolled.steps=null", "report=true"]
PREDICTIONS = {"confusion", "reliability", "probe", "codes"}


def reported(data, folder, *overrides, **keys):
    result = pretrain.run(data, overrides=[*SHORT, *overrides], labels=30, out=folder, **keys)
    assert not [text for text in result.warnings if "left out" in text or "leaves out" in text]
    return figures(folder)


def noise(*shape):
    return np.random.default_rng(0).normal(size=(80, *shape)), np.array(["a", "b"] * 40)


def sentences():
    rng, words = np.random.default_rng(0), ["the", "cat", "dog", "sat", "ran", "off", "home"]
    texts = [" ".join(rng.choice(words, 6)) for _ in range(80)]
    return pd.DataFrame({"text": texts, "y": ["a", "b"] * 40})


def test_signals_are_drawn_as_lines(tmp_path):
    signals = ("data.kind=signal", "net.widths=[4]")
    drawn = reported(noise(2, 40), tmp_path / "run", *signals, family="dae")
    assert drawn >= PREDICTIONS | {"filters", "reconstructions", "typical"}
    svg = (tmp_path / "run/figures/reconstructions.svg").read_text()
    # Four signals of two channels: as given, corrupted and rebuilt.
    assert "<image" not in svg and svg.count("stroke-width: 0.6") == 4 * 2 * 3


@pytest.mark.parametrize(("family", "trees"), [("dae", 0), ("recursive", 1)])
def test_text_is_listed_as_text(family, trees, tmp_path):
    frame, folder = sentences(), tmp_path / "run"
    drawn = reported(frame, folder, "data.text=text", "net.widths=[8]", target="y", family=family)
    assert drawn >= PREDICTIONS
    own = [set(lettering(folder, name)) for name in drawn if name.startswith("family-")]
    assert sum(words <= {*" ".join(frame.text).split()} for words in own) == trees
    assert sum(text in page_text(folder) for text in frame.text) >= 10
    assert "input" not in lettering(folder, "probe")


@pytest.mark.parametrize(
    ("net", "family", "own"),
    [
        ("wide", "kmeans", "filters"),
        ("resnet", "dae", "reconstructions"),
        ("vit", "mae", "reconstructions"),
    ],
)
def test_blocks_that_are_not_one_weight_matrix(net, family, own, tmp_path):
    drawn = reported(noise(3, 8, 8), tmp_path / "run", "net.widths=[8]", net=net, family=family)
    assert drawn >= PREDICTIONS | {own, "typical"}
    assert "probe of random weights" in lettering(tmp_path / "run", "probe")


def test_a_tree_joins_the_words_that_were_merged():
    with styled():
        axes = dendrograms([("a", ("b", "c")), "alone"]).axes
    assert [text.get_text() for text in axes.texts] == ["a", "b", "c", "", "alone"]
    assert [bracket.tolist() for bracket in axes.collections[0].get_segments()] == [
        [[0, 1], [1, 1], [1, 2], [0, 2]],
        [[0, 0], [2, 0], [2, 1.5], [1, 1.5]],
    ]


def test_a_cross_validated_run_shows_its_out_of_fold_predictions(tmp_path):
    x, y = noise(4)
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv("table.csv", index=False)
    keys = {"families": "none", "seeds": 1, "folds": 2, "self_training": False, "baselines": False}
    pretrain.compare("table.csv", target="y", overrides=BRIEF, out="study", **keys)
    write_report(best := tmp_path / "study/best")
    assert "On all 80 cross-validated rows" in page_text(best)
    assert figures(best) >= {"confusion", "reliability", "codes"}
