import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import shop
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import pretrain
from pretrain.estimators import PretrainClassifier, PretrainRegressor, PretrainTransformer

SMALL = {
    "widths": [16],
    "epochs": 1,
    "finetune_epochs": 10,
    "overrides": ["finetune.lr=0.02", "finetune.weight_decay=0", "finetune.candidates=[]"],
}


# The checks fit several hundred times, and none of them looks at calibration.
UNCALIBRATED = SMALL | {"overrides": [*SMALL["overrides"], "finetune.calibrate=false"]}


@parametrize_with_checks(
    [kind(**UNCALIBRATED) for kind in (PretrainTransformer, PretrainClassifier, PretrainRegressor)]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_transformer_feeds_a_pipeline_with_images():
    digits = load_digits()
    pipeline = make_pipeline(
        PretrainTransformer(widths=[8], epochs=1), LogisticRegression(max_iter=500)
    )
    pipeline.fit(digits.images[::2], digits.target[::2])
    assert pipeline.score(digits.images[1::2], digits.target[1::2]) > 0.9


def test_a_grid_search_takes_a_frame_with_categories_and_unlabelled_rows():
    frame = shop()
    x, y = frame.drop(columns="kind"), frame["kind"].mask(frame.index % 3 > 0)
    search = GridSearchCV(
        PretrainClassifier(**SMALL), {"family": ["none", "dae"]}, cv=KFold(2)
    ).fit(x, y)
    assert search.best_score_ > 0.9
    assert (search.predict(x) == frame["kind"]).mean() > 0.9
    assert search.best_estimator_.model_.run.record.labels == 100


def test_an_estimator_trains_what_the_command_line_trains(command):
    frame = shop().drop(columns="kind")
    frame.loc[::2, "price"] = np.nan
    frame.to_csv("t.csv", index=False)
    settings = ("net.widths=[16]", "finetune.epochs=5", "layerwise.epochs=1", "data.test_share=0")
    run = command("run", "data.path=t.csv", "data.target=price", *settings).folder
    x = frame.drop(columns="price")
    fitted = PretrainRegressor(widths=[16], epochs=1, finetune_epochs=5, out="kept").fit(
        x, frame["price"]
    )
    pd.testing.assert_frame_equal(pretrain.load("kept").predict(x), pretrain.load(run).predict(x))
    assert fitted.predict(x) == pytest.approx(pretrain.load(run).predict(x)["prediction"], rel=1e-4)


def test_an_estimator_works_inside_the_users_own_hydra_application(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        PretrainTransformer(**SMALL).fit(np.eye(9))
        assert hydra.compose("mine").answer == 42


def blobs(count=120, gap=3.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 3
    return rng.normal(size=(count, 3)) + gap * np.eye(3)[y], y


def test_minus_one_beside_other_numbers_is_asked_about():
    x, y = blobs()
    partial = np.where(np.arange(120) < 60, y, -1)
    with pytest.raises(ValueError, match='set unlabelled=-1, or unlabelled="" if'):
        PretrainClassifier(**SMALL).fit(x, partial)
    fitted = PretrainClassifier(**SMALL, unlabelled=-1).fit(x, partial.astype(float))
    assert fitted.classes_.tolist() == [0, 1, 2]
    assert fitted.score(x, partial) > 0.85
    as_class = PretrainClassifier(**SMALL, unlabelled="").fit(x, y - 1)
    assert as_class.classes_.tolist() == [-1, 0, 1]
    assert as_class.score(x, y - 1) > 0.85


def test_na_among_numbers_is_a_gap_and_classes_keep_their_order():
    x, y = blobs()
    labels = np.array([2, 10, 1], object)[y]
    given = np.where(np.arange(120) < 60, labels, "NA")
    for labelled in (given, given.astype(str)):
        fitted = PretrainClassifier(**SMALL).fit(x, labelled)
        assert fitted.classes_.tolist() == sorted(set(labelled[:60].tolist()))
        assert fitted.score(x, labelled) > 0.85


def test_probabilities_are_calibrated_where_the_classes_overlap():
    fitted = PretrainClassifier(**SMALL | {"finetune_epochs": 40}).fit(*blobs(300, gap=1.5))
    x, y = blobs(3000, gap=1.5, seed=1)
    assert fitted.predict_proba(x).max(1).mean() == pytest.approx(fitted.score(x, y), abs=0.06)
    assert fitted.score(x, y) > 0.7


def test_an_estimator_works_whatever_state_torch_is_in():
    x, y = blobs()
    expected = PretrainClassifier(**SMALL).fit(x, y).predict_proba(x)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            found = PretrainClassifier(**SMALL).fit(x, y).predict_proba(x)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(found, expected)


def test_sentences_and_a_dict_of_overrides():
    sentences = [f"{word} thing number {k}" for k in range(20) for word in ("good", "bad")]
    keys = SMALL | {"family": "none", "overrides": {"finetune.lr": 0.02}}
    fitted = PretrainClassifier(**keys).fit(sentences, [True, False] * 20)
    assert fitted.predict(["a bad thing", "a good one"]).tolist() == [False, True]
