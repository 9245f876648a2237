"""Probabilities that mean what they say, and numbers that stay in range."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fitting import fitted
from helpers import BRIEF, dataset

from pretrain.data.dataset import Split
from pretrain.data.rows import Rows
from pretrain.training.tasks import Classification, task_for
from pretrain.training.validation import side_splits

SMALL = ("family=none", "net.widths=[32,32]", "threads=1", "device=cpu")


@pytest.mark.parametrize("temperature", [0.3, 2.5])
def test_a_known_temperature_is_recovered(temperature):
    logits = 2 * torch.randn(4000, 4)
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    found = Classification(4).calibrated(logits * temperature, targets)
    assert found.temperature == pytest.approx(temperature, rel=0.08)


def test_a_few_right_answers_give_no_certainty():
    outputs = torch.eye(2).repeat(5, 1)
    task = Classification(2).calibrated(outputs, outputs.argmax(1))
    assert 0.9 < task.predictions(outputs).max() < 0.97


@pytest.mark.parametrize("seed", range(12))
def test_side_models_keep_groups_together_and_see_every_class(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([3, 12, 100, 700]))
    targets = torch.tensor(rng.geometric(0.4, count)).double()
    units = rng.integers(count, size=count) if seed % 2 else np.arange(count)
    splits = side_splits(Split(Rows(torch.zeros(count, 1)), targets, units), True, seed)
    held = [row for split in splits for row in split.held_out.tolist()]
    assert len(set(held)) == len(held) >= (80 if count >= 100 else 0)
    for kept, left_out in splits:
        assert not set(units[kept.numpy()]) & set(units[left_out.numpy()])
        assert set(targets[left_out].tolist()) <= set(targets[kept].tolist())


def test_side_models_of_a_large_budget_are_small():
    labelled = Split(Rows(torch.zeros(20_000, 1)), torch.zeros(20_000))
    [(kept, left_out)] = side_splits(labelled, False, 0)
    assert (len(kept), len(left_out)) == (5000, 1250)


@pytest.mark.parametrize("stages", ["[finetune]", "[probe]"])
def test_held_out_outputs_have_not_seen_their_labels_and_change_no_answer(stages):
    data = dataset(torch.randn(160, 60), torch.arange(160) % 2, classes=2)
    settings = (*BRIEF, *SMALL, "finetune.epochs=40", "probe.strength=0.01", f"stages={stages}")
    plain, calibrated = (fitted(data, *settings, f"finetune.calibrate={on}") for on in (0, 1))
    torch.testing.assert_close(calibrated.outputs, plain.outputs, atol=1e-4, rtol=0)
    assert plain.validation is None
    validation = calibrated.validation
    seen = calibrated.network(validation.rows.rows.tensor())
    assert len(validation.targets) == 60
    assert (seen.argmax(1) == validation.targets).double().mean() > 0.85
    assert (validation.outputs.argmax(1) == validation.targets).double().mean() < 0.7
    assert calibrated.task == plain.task.calibrated(validation.outputs, validation.targets)
    assert calibrated.task != plain.task


def test_labels_beyond_the_budget_are_never_read():
    x = torch.randn(400, 4)
    data = dataset(x, x[:, 0])
    settings = (*BRIEF, *SMALL, "labels=160", "finetune.calibrate=true")
    first = fitted(data, *settings)
    inside = torch.isin(data.train.targets, data.labelled(160, 0).targets)
    other = replace(data.train, targets=data.train.targets.where(inside, 1e6))
    second = fitted(replace(data, train=other), *settings)
    assert torch.equal(first.outputs, second.outputs)
    assert torch.equal(first.validation.outputs, second.validation.outputs)


def test_a_rare_class_gets_its_own_frequency():
    x = torch.randn(2500, 4)
    chances = torch.sigmoid(2 * x[:, 0] - 5.5)
    data = dataset(x, torch.bernoulli(chances), classes=2, test_rows=1000)
    result = fitted(data, *SMALL, "finetune.effort=8")
    found = result.task.predictions(result.outputs)[:, 1]
    assert found.mean() == pytest.approx(chances.mean().item(), abs=0.01)
    assert np.corrcoef(found, chances[:1000])[0, 1] > 0.7


def test_a_long_tailed_amount_is_predicted_to_a_small_relative_error():
    x = torch.randn(500, 3)
    result = fitted(dataset(x, (6 + 1.5 * x[:, 0] + x[:, 1]).exp()), *SMALL, "finetune.effort=15")
    found = result.task.predictions(result.outputs)
    assert np.median(abs(found / result.data.scored.targets.numpy() - 1)) < 0.15
    extremes = result.task.predictions(torch.tensor([[-1e9], [1e9]]))
    assert 0 < extremes[0] < extremes[1] < np.inf


@pytest.mark.parametrize(
    ("targets", "least"), [([0, 0, 1, 0, 0, 0, 0, 90], 0), ([2, 2, 2], 0), ([-1, 1], -100)]
)
def test_only_a_target_with_negative_labels_gets_negative_predictions(targets, least):
    targets = torch.tensor(targets).double()
    task = task_for(None, targets)
    np.testing.assert_allclose(task.predictions(task.target_matrix(targets)), targets, atol=1e-4)
    assert task.predictions(torch.tensor([[-100.0]]))[0] == least
