import hydra
import numpy as np
import pandas as pd
import pytest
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
    "overrides": ["finetune.lr=0.02", "finetune.weight_decay=0"],
}


@parametrize_with_checks(
    [kind(**SMALL) for kind in (PretrainTransformer, PretrainClassifier, PretrainRegressor)]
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
