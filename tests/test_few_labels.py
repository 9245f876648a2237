"""Cross-validated studies, and the model that a comparison hands over."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, read_csv, same, weights
from sklearn.linear_model import LogisticRegression, RidgeCV

import pretrain
from pretrain import cli
from pretrain.studies import baselines

SMALL = (*BRIEF, "net.widths=[16]", "finetune.epochs=20", "workers=1", "seeds=2")
OWN = ("data.path=t.csv", "data.target=y", *SMALL)
LABELS = 45


def table(seed=0, rows=300, labels=LABELS):
    """Three classes around three corners; only the first rows have their label."""
    y = np.arange(rows) % 3
    x = np.random.default_rng(seed).normal(size=(rows, 4)) + 3 * np.eye(3, 4)[y]
    named = np.where(np.arange(rows) < labels, np.array(["a", "b", "c"])[y], None)
    return pd.DataFrame(x, columns=list("pqrs")).assign(y=named)


def test_few_labels_are_all_scored_and_all_trained_on_and_the_last_line_predicts(command):
    table().to_csv("t.csv", index=False)
    done = command("compare", *OWN, "families=dae")
    rows = {row["arm"]: row for row in read_csv(done.folder / "summary.csv")}
    assert list(rows) == ["none", "dae", "self-training", "linear", "trees", "constant"]
    assert {(row["labels"], row["scored_rows"]) for row in rows.values()} == {("45", "45")}
    assert (rows["self-training"]["kind"], rows["self-training"]["verdict"]) == ("baseline", "")
    assert float(rows["dae"]["mean"]) < 20 < 50 < float(rows["constant"]["mean"])

    best = json.loads((done.folder / "best/result.json").read_text())
    assert (best["labels"], best["folds"], best["test"]["rows"]) == (LABELS, 5, LABELS)
    assert cli.main([*shlex.split(done.out.splitlines()[-1])[1:], "out=p.csv"]) == 0
    truth = table(labels=300).y
    assert (pd.read_csv("p.csv").prediction == truth).mean() > 0.85
    one_run = pretrain.load(done.folder / "runs/dae/labels-45/seed-1")
    assert (one_run.predict("t.csv").prediction == truth).mean() > 0.85


def test_no_fold_is_scored_on_labels_that_it_trained_on():
    """A network can learn random labels by heart, so a leak would show as a low error."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(60, 30)), rng.integers(2, size=60)
    memorising = [*SMALL, "net.widths=[64]", "finetune.epochs=60", "finetune.dropout=0"]
    study = pretrain.compare(noise, families=["pca"], self_training=False, overrides=memorising)
    assert study.summary["mean"].min() > 30


@pytest.mark.parametrize("key", ["folds=0", "data.test_share=0.3", "trials=1"])
def test_one_held_out_split_can_be_asked_for(key):
    keys = {"families": ["pca"], "baselines": False, "target": "y"}
    study = pretrain.compare(table(), overrides=[*SMALL, "seeds=1", key], **keys)
    assert study.record.design.folds == 0 and study.summary.scored_rows.max() < LABELS / 2


def test_with_test_rows_the_choice_of_best_does_not_depend_on_them(command):
    table(labels=300).to_csv("t.csv", index=False)
    folders = []
    for shift in (0, 1):
        test = table(seed=1, rows=60, labels=60)
        test.assign(y=np.roll(test.y, shift)).to_csv("test.csv", index=False)
        arguments = ("data.test_path=test.csv", "families=dae,pca", "labels=60", "seeds=1")
        folders.append(command("compare", *OWN, *arguments, "self_training=false").folder / "best")
    assert same(*map(weights, folders))
    errors = [json.loads((path / "result.json").read_text())["test"]["error"] for path in folders]
    assert errors[0] < 20 < 80 < errors[1]


@pytest.mark.parametrize("task", ["two classes", "three classes", "numbers"])
def test_the_linear_baseline_can_be_best_and_predicts_as_scikit_learn_does(task):
    frame = table(rows=90, labels=90)
    x = frame.drop(columns="y")
    y = {"two classes": frame.y.replace("c", "b"), "three classes": frame.y}.get(task, x.p - x.q)
    untrained = [*SMALL, "seeds=1", "finetune.lr=1e-9", "finetune.epochs=1"]
    study = pretrain.compare((x, y), families=["none"], self_training=False, overrides=untrained)
    assert study.record.chosen.arm == "linear"
    inputs, found = study.best.inputs(x).numpy(), study.best.predict(x).prediction
    if task == "numbers":
        oracle = RidgeCV(np.logspace(-3, 4, 15)).fit(inputs, y)
        np.testing.assert_allclose(found, oracle.predict(inputs), atol=1e-3)
    else:
        assert list(found) == list(LogisticRegression(max_iter=500).fit(inputs, y).predict(inputs))


def test_a_forest_grown_in_parts_is_as_good_as_a_whole_one(monkeypatch):
    def error():
        keys = {"families": ["none"], "self_training": False, "folds": 0, "labels": 60}
        study = pretrain.compare(
            table(labels=300), target="y", overrides=[*SMALL, "seeds=1"], **keys
        )
        return study.summary.set_index("arm")["mean"]["trees"]

    whole = error()
    monkeypatch.setattr(baselines, "MAX_FOREST_BYTES", 2**19)
    assert error() == pytest.approx(whole, abs=4) and whole < 20


def test_a_sweep_on_few_labels_cross_validates_and_claims_no_test_score(command):
    table().to_csv("t.csv", index=False)
    done = command("sweep", *OWN, "seeds=1", "trials=2", "finetune.lr=1e-9,0.01")
    winner = json.loads((done.folder / "best.json").read_text())
    assert (winner["settings"], winner["test"]) == ({"finetune.lr": 0.01}, {})
    assert "cross-validated on all 45 labels" in done.out
    again = command(*shlex.split(winner["command"])[1:])
    assert again.result["labels"] == LABELS
    assert same(weights(again.folder), weights(Path(done.folder, "best")))
