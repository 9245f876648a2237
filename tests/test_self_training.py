import numpy as np
import pytest
import torch
from helpers import dataset, dense, run
from scipy.special import softmax
from sklearn.datasets import make_moons
from sklearn.neighbors import kneighbors_graph
from sklearn.semi_supervised import LabelSpreading

from pretrain.data.dataset import Split
from pretrain.data.rows import Rows
from pretrain.families.common.neighbours import nearest_neighbours
from pretrain.training.self_training import REACH, Consistency, Propagation, rescale, spread_labels
from pretrain.training.tasks import Classification

CONTROL = ("family=none", "threads=1", "device=cpu", "finetune.calibrate=false")
CONTROL += ("finetune.candidates=[]", "finetune.shortcut=false")


def test_spreading_is_scikit_learns():
    x, y = make_moons(120, noise=0.15, random_state=0)

    def kernel(points, _):
        graph = kneighbors_graph(points, 6).toarray()
        return graph + graph.T

    hidden = np.where(np.arange(120) < 8, y, -1)
    oracle = LabelSpreading(kernel, alpha=REACH, max_iter=5000, tol=1e-10).fit(x, hidden)
    mass = spread_labels(nearest_neighbours(torch.tensor(x), 6).numpy(), np.eye(2)[y[:8]])
    found = mass / mass.sum(1, keepdims=True)
    np.testing.assert_allclose(found, oracle.label_distributions_, atol=1e-3)


def test_rescaling_meets_uneven_proportions_and_keeps_the_odds_ratios():
    mass, wanted = np.random.default_rng(0).random((500, 3)), np.array([0.7, 0.25, 0.05])
    chances = rescale(mass, wanted)
    np.testing.assert_allclose(chances.mean(0), wanted, atol=1e-6)
    assert np.linalg.matrix_rank(chances / mass, tol=1e-8) == 1


def test_propagations_loss_against_a_loop():
    labelled = Split(Rows(torch.zeros(4, 2)), torch.tensor([0.0, 0, 0, 1]))
    loss = Propagation(dense(2, 2), Classification(2), 3, labelled, Rows(torch.zeros(9, 2)))
    loss.guesses.copy_(torch.arange(9) % 2)
    output, index = torch.randn(7, 2), torch.arange(2, 9)
    chances = softmax(output, axis=1)
    expected = np.mean([1 - np.sqrt(chances[k, row % 2]) for k, row in enumerate(index)])
    assert loss(output, index).item() == pytest.approx(expected, rel=1e-5)


def test_consistency_against_a_loop():
    loss = Consistency(Classification(2), torch.tensor([0.75, 0.25]), confidence=0.6)
    loss.running_mean.copy_(torch.tensor([0.4, 0.6]))
    output, clean = torch.randn(2, 30, 2)
    chances, guides = softmax(output, axis=1), softmax(clean, axis=1)
    aligned = guides * [0.75, 0.25] / (0.98 * np.array([0.4, 0.6]) + 0.02 * guides.mean(0))
    sure = [k for k in range(30) if aligned[k].max() >= 0.6 * aligned[k].sum()]
    assert 0 < len(sure) < 30
    expected = -sum(np.log(chances[k, aligned[k].argmax()]) for k in sure) / 30
    assert loss(output, clean).item() == pytest.approx(expected, rel=1e-5)


def test_a_few_labels_spread_along_two_moons_of_uneven_size(tmp_path):
    x, y = make_moons((800, 200), noise=0.04, random_state=0)
    data = dataset(torch.tensor(x).float(), torch.tensor(y), classes=2, test_rows=300)
    settings = (*CONTROL, "labels=5", "finetune.steps=500", "finetune.input_noise=0.05")
    settings += ("net.widths=[64,64]", "finetune.lr=2e-2")
    settings += ("finetune.weight_decay=0", "finetune.dropout=0")
    alone = run(data, tmp_path / "a", *settings).result["test"]
    taught = run(data, tmp_path / "b", *settings, "finetune.propagation=1").result["test"]
    assert taught["error"] < 2 < 5 < alone["error"]


def test_a_numeric_target_is_spread_too(tmp_path):
    angle = torch.rand(700) * 4
    data = dataset(torch.stack([angle.cos(), angle.sin()], 1), 100 + 10 * angle)
    options = (
        "labels=20",
        "net.widths=[32,32]",
        "finetune.propagation=1",
        "finetune.consistency=1",
    )
    assert run(data, tmp_path / "a", *CONTROL, *options).result["test"]["r2"] > 0.8


def test_divergence_before_a_round_is_told_in_one_line(command):
    wild = ("finetune.steps=20", "finetune.optimizer=sgd", "finetune.lr=1e20", "labels=30")
    done = command("run", *CONTROL, "finetune.propagation=1", *wild)
    assert (done.status, "training diverged in finetune" in done.err) == (1, True)
