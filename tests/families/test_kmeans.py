import numpy as np
import pytest
import torch
from helpers import correlated, dense, family, rows
from torch.nn import functional as F

from pretrain.families.kmeans import improve, seeds


def fitted(x, blocks, **settings):
    objective = family("kmeans", blocks, **settings)
    with torch.no_grad():
        objective.prepare(rows(x))
    return objective


def test_an_iteration_is_the_plain_loop():
    x, atoms = torch.randn(50, 4).double(), F.normalize(torch.randn(3, 4).double())
    sums, objective = torch.zeros_like(atoms), 0
    for row in x:
        winner = (atoms @ row).abs().argmax()
        sums[winner] += (atoms[winner] @ row) * row
        objective += (atoms[winner] @ row) ** 2
    torch.testing.assert_close(improve(atoms, x), (F.normalize(sums), objective))


def test_the_fit_never_gets_worse():
    explained = fitted(correlated(400, 6), dense(6, 20), iterations=15).explained
    assert (explained.diff() >= -1e-12).all()
    assert 0 < explained[0] < explained[-1] < 1


def test_one_atom_is_the_first_principal_axis():
    x = correlated(500, 5)
    x -= x.mean(0)
    atom = seeds(x, 1)
    for _ in range(100):
        atom = improve(atom, x)[0]
    assert abs(atom[0].numpy() @ np.linalg.svd(x.numpy())[2][0]) == pytest.approx(1)


def test_planted_directions_are_recovered_through_the_whitening():
    sources = F.one_hot(torch.randint(4, (2000,))) * torch.randn(2000, 1).double()
    x = sources @ (torch.eye(4) + 0.3 * torch.randn(4, 4)).double() + 5
    blocks = dense(4, 12, activation="linear")
    objective = fitted(x, blocks, iterations=20)
    correlations = torch.corrcoef(torch.cat([sources, blocks(x)], 1).T)[:4, 4:]
    assert correlations.abs().amax(1).min() > 0.95
    assert (objective.reconstruct(x) - x).square().mean() < 0.01 * x.var(0).mean()


def test_an_atom_without_inputs_starts_again_from_one():
    x = F.pad(torch.randn(30, 2), (0, 1))
    atoms = improve(torch.eye(3), x)[0]
    assert atoms[2, 2].abs() < 0.05
    torch.testing.assert_close(atoms.norm(dim=1), torch.ones(3))
