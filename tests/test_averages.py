"""Arms that average other arms, their controls, and an average as the saved model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, read_csv
from safetensors.numpy import load_file
from scipy.special import softmax
from sklearn.datasets import load_digits

import pretrain
from pretrain import cli
from pretrain.studies import best
from pretrain.studies.record import ComparisonRecord

SMALL = (*BRIEF, "finetune.epochs=10", "workers=1", "seeds=2", "baselines=false")
# Two networks, of which one is pretrained.
TWO_KINDS = (*SMALL, "net.widths=[16]", "+arms.broad=[family\\=pca,net.widths\\=\\[4\\]]")


@pytest.fixture
def average_wins(monkeypatch):
    def score(protocol, outcomes):
        return 0 if outcomes[0].record.averaged_with and outcomes[0].record.stages[1:] else 1

    monkeypatch.setattr(best, "_selection_score", score)


def write_tables(task):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("pqrs"))
    signal = frame.p + frame.q + rng.normal(0, 0.5, 200)
    frame["y"] = np.where(signal > 0, "up", "down") if task == "classes" else np.exp(signal)
    frame[:120].to_csv("train.csv", index=False)
    frame[120:].to_csv("test.csv", index=False)
    return frame[120:], ("data.path=train.csv", "data.test_path=test.csv", "data.target=y")


def predictions(folder, arm, labels, seed=0):
    run = folder / f"runs/{arm}/labels-{labels}/seed-{seed}"
    return load_file(run / "losses.safetensors")["predictions"]


def at_temperature(probabilities, temperature):
    return softmax(np.log(probabilities) / temperature, 1)


def uncalibrated(folder, arm, seed):
    run, found = folder / f"runs/{arm}/labels-60/seed-{seed}", predictions(folder, arm, 60, seed)
    target = json.loads((run / "preprocessing.json").read_text())["target"]
    return at_temperature(found, 1 / target["temperature"]) if found.ndim == 2 else found


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_an_average_is_scored_and_saved_as_the_mean_of_its_members(task, command, average_wins):
    test, data = write_tables(task)
    done = command("compare", *data, *TWO_KINDS, "labels=60", "averages=broad+none")
    rows = {row["arm"]: row for row in read_csv(done.folder / "summary.csv")}
    assert list(rows) == ["none", "none(broad)", "none(broad)+none", "broad", "broad+none"]
    assert rows["broad+none"]["control"] == "none(broad)+none"

    def mean(arm, seed):
        return np.mean([uncalibrated(done.folder, name, seed) for name in (arm, "none")], 0)

    def score(found):
        if task == "classes":
            return 100 * np.mean(np.array(["down", "up"])[found.argmax(1)] != test.y)
        return np.sqrt(np.mean((found - test.y) ** 2))

    for arm in ("broad", "none(broad)"):
        expected = np.mean([score(mean(arm, seed)) for seed in (0, 1)])
        assert float(rows[f"{arm}+none"]["mean"]) == pytest.approx(expected, rel=1e-4)

    # The saved model needs nothing else of the comparison.
    shutil.copytree(done.folder / "best", "model")
    model = pretrain.load("model")
    found = model.predict("test.csv")
    if task == "classes":
        assert model.run.task.temperature != 1
        found = at_temperature(found[["p(down)", "p(up)"]], 1 / model.run.task.temperature)
    else:
        found = found.prediction
    np.testing.assert_allclose(found, mean("broad", 0), rtol=1e-4)
    saved = json.loads((done.folder / "best/result.json").read_text())["test"]
    assert saved.get("error", saved.get("rmse")) == pytest.approx(score(mean("broad", 0)))
    assert model.embed("test.csv").shape == (80, 4)


def test_a_comparison_that_grew_has_the_averages_of_a_fresh_one(command):
    """Only runs at the largest budget are calibrated, and growing changes which those are."""
    _, data = write_tables("classes")
    arguments = ("compare", *data, *TWO_KINDS)
    grown = command(*arguments, "labels=30").folder
    larger = (*arguments, "labels=30,60", "+arms.deep=[family\\=pca,net.widths\\=\\[4\\,4\\]]")
    larger += ("averages=broad+none,broad+deep",)
    assert command(*larger, out=grown).status == 0
    fresh = command(*larger).folder
    summaries = [pd.read_csv(folder / "summary.csv") for folder in (grown, fresh)]
    pd.testing.assert_frame_equal(*(summary[["arm", "mean", "gain"]] for summary in summaries))


def test_an_average_must_beat_a_chosen_control_and_the_average_of_time_matched_ones(command):
    _, data = write_tables("classes")
    keys = ("labels=30", "seeds=1", "families=dae", "control=dae", "time_matched=true")
    done = command("compare", *data, *TWO_KINDS, *keys, "averages=broad+none")
    controls = ComparisonRecord.load(done.folder).design.arms["broad+none"].controls
    assert controls[:3] == ("dae", "none+time(broad)+none", "none(broad)+none")


def test_a_saved_average_is_reported_exported_and_mended(command, average_wins):
    _, data = write_tables("classes")
    arguments = ("compare", *data, *TWO_KINDS, "labels=60", "seeds=1", "averages=broad+none")
    folder = command(*arguments).folder
    assert cli.main(["report", str(folder / "best")]) == 0
    assert "the mean of this network" in (folder / "best/report.html").read_text()
    # Exporting checks onnxruntime's answers against torch's.
    assert "probabilities" in pretrain.load(folder).export("model.onnx")

    shutil.rmtree(folder / "best/averaged_with")
    with pytest.raises(ValueError, match="averaged_with"):
        pretrain.load(folder)
    assert command(*arguments, out=folder).status == 0
    assert pretrain.load(folder).run.record.averaged_with == ["none"]


def test_on_images_a_wide_arm_is_averaged_with_the_control_and_must_beat_every_control():
    digits = load_digits()
    data = digits.images[:120], digits.target[:120] % 2
    keys = {"families": ["kmeans"], "seeds": 1, "workers": 1, "baselines": False, "folds": 2}
    study = pretrain.compare(data, **keys)
    controls = study.record.design.arms["kmeans+none"].controls
    assert controls == ("none(kmeans)+none", "none(kmeans)", "none")
    assert study.summary.set_index("arm")["mean"]["kmeans+none"] < 15


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dae+none", "would have no control"),
        ("dae+linear", "linear is not one of none, dae"),
        ("dae", "two or more arms"),
    ],
)
def test_an_average_that_cannot_be_judged_is_refused(name, message, command):
    done = command("compare", *SMALL, "families=dae", f"averages={name}")
    assert done.status == 2 and message in done.err
