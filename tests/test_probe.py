import numpy as np
import pytest
import torch
from fitting import fitted
from helpers import BRIEF, QUICK, dataset, same
from sklearn.linear_model import Ridge

from pretrain.training import probe

LINEAR = (*BRIEF, "family=none", "net=identity", "stages=[probe]")


def oracle(features, targets, strength):
    views = features.shape[1]
    ridge = Ridge(strength * views, fit_intercept=False)
    return ridge.fit(features.flatten(0, 1).double(), targets.repeat_interleave(views, 0))


@pytest.mark.parametrize("width", [5, 80], ids=["few features", "many features"])
def test_the_head_is_scikit_learns_ridge(width):
    features, targets = torch.randn(12, 3, width), torch.randn(12, 2).double()
    found = probe.ridge(iter(features.split(5)), targets, 0.3)
    np.testing.assert_allclose(found.T, oracle(features, targets, 0.3).coef_, atol=1e-5)


@pytest.mark.parametrize("units", [None, np.array([7, 1, 7, 2, 3, 3, 7, 4, 5, 5, 6, 0])])
@pytest.mark.parametrize("width", [5, 80])
def test_leaving_out_equals_fitting_again_without_all_views_of_the_unit(width, units):
    features, targets = torch.randn(12, 3, width), torch.randn(12, 2).double()
    found = probe.leave_one_out(features, targets, units, [0.01, 2])
    units = np.arange(12) if units is None else units
    for strength, predictions in zip([0.01, 2], found, strict=True):
        for row, unit in enumerate(units):
            ridge = oracle(features[units != unit], targets[units != unit], strength)
            expected = ridge.predict(features[row, :1].double())[0]
            np.testing.assert_allclose(predictions[row], expected, atol=1e-6)


def test_the_strength_follows_the_noise_and_all_parts_are_fitted(monkeypatch):
    monkeypatch.setattr(probe, "PART_SIZE", 64)
    x = torch.randn(400, 20) + 5
    clean = fitted(dataset(x, 3 * x[:, 0] - 40), *LINEAR)
    noise = fitted(dataset(x, torch.randn(400)), *LINEAR)
    assert clean.scores["rmse"] < 0.01
    assert noise.scores["r2"] > -0.1
    assert noise.stages[-1].settings["strength"] > 1000 * clean.stages[-1].settings["strength"]


def test_more_features_than_rows_do_not_give_the_left_out_row_away():
    result = fitted(dataset(torch.randn(140, 300), torch.arange(140) % 2, classes=2), *LINEAR)
    assert result.task.predictions(result.outputs).max(1).mean() < 0.65


def test_a_probe_leaves_the_stack_alone_and_gives_fair_probabilities(digits):
    result = fitted(digits, *BRIEF, "labels=100", "stages=[layerwise,probe]")
    assert same(result.pretrained.stack.state_dict(), result.network.stack.state_dict())
    assert result.plan.probe.views == 8
    assert result.scores["error"] < 15
    confidence = 100 * result.task.predictions(result.outputs).max(1).mean()
    assert confidence == pytest.approx(100 - result.scores["error"], abs=6)


def test_finetuning_starts_from_the_probes_head(digits):
    settings = (*QUICK, "family=none", "finetune.lr=1e-8", "finetune.weight_decay=0")
    alone = fitted(digits, *settings, "stages=[probe]")
    tuned = fitted(digits, *settings, "stages=[probe,finetune]")
    assert alone.outputs.std() > 0.5
    torch.testing.assert_close(tuned.outputs, alone.outputs, atol=1e-3, rtol=0)


def test_where_images_may_be_flipped_the_second_view_is_the_mirror_image():
    x = torch.rand(140, 1, 4, 4)
    data = dataset(x, (x[:, 0, :2].mean((1, 2)) > 0.5).long(), classes=2)
    result = fitted(data, *LINEAR, "data.flips=true", "probe.views=2")
    torch.testing.assert_close(result.network(x.flip(3)), result.network(x), atol=1e-3, rtol=0)
    assert result.scores["error"] < 20


def test_the_head_with_guesses_is_scikit_learns_weighted_ridge():
    features, targets = torch.randn(6, 3, 40), torch.randn(6, 2).double()
    guessed = torch.randn(20, 40), torch.randn(20, 2).double(), torch.randn(20).double().relu()
    x = torch.cat([features.flatten(0, 1), guessed[0]]).double()
    y = torch.cat([targets.repeat_interleave(3, 0), guessed[1]])
    expected = Ridge(2, fit_intercept=False).fit(x, y, [1 / 3] * 18 + guessed[2].tolist()).coef_
    found = probe.ridge_with_guesses(features, targets, guessed, 2)
    np.testing.assert_allclose(found.T, expected, atol=1e-5)


def test_the_surer_half_of_each_class_weighs_as_much_as_its_labels():
    first = torch.tensor([0.9, 0.8, 0.7, 0.6, 0.55, 0.3, 0.2, 0.1])
    guesses, weights = probe.surer_guesses(torch.stack([first, 1 - first], 1), torch.tensor([6, 1]))
    assert guesses.tolist() == [0, 0, 0, 0, 0, 1, 1, 1]
    assert weights.tolist() == [2, 2, 2, 0, 0, 0, 0.5, 0.5]


def test_self_training_finds_clusters_that_few_labels_only_hint_at():
    y = torch.arange(1300) % 2
    data = dataset(torch.randn(1300, 100) + 0.5 * y[:, None], y, classes=2, test_rows=500)
    plain, guessing = (
        fitted(data, *LINEAR, "labels=6", f"probe.self_training={on}").scores["error"]
        for on in ("false", "true")
    )
    assert guessing < plain / 2
