import numpy as np
import pytest
import torch
from helpers import dense, family, pretrained, rows
from scipy.sparse.csgraph import laplacian
from scipy.special import log_softmax
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from pretrain.families.common import neighbours as module
from pretrain.families.common.neighbours import nearest_neighbours
from pretrain.families.embedding import contrastive_loss, margin_terms


def test_the_graph_is_scikit_learns_and_leaves_out_the_row_itself():
    x = torch.randn(700, 6).double()
    embedding = family("embedding", dense(6, 4), neighbours=7)
    embedding.prepare(rows(x))
    expected = NearestNeighbors(n_neighbors=7).fit(x.numpy()).kneighbors(return_distance=False)
    np.testing.assert_array_equal(embedding.graph, expected)


@pytest.mark.parametrize(("rows", "count"), [(2, 5), (31, 30), (33, 4), (1500, 12)])
def test_neighbours_are_exact_at_any_size(rows, count):
    x = torch.randn(rows, 3).double()
    search = NearestNeighbors(n_neighbors=min(count, rows - 1)).fit(x.numpy())
    np.testing.assert_array_equal(nearest_neighbours(x, count), search.kneighbors()[1])


def test_many_rows_find_their_neighbours_among_fewer(monkeypatch):
    monkeypatch.setattr(module, "MAX_CANDIDATES", 50)
    found = nearest_neighbours(torch.arange(200.0)[:, None], 2).sort().values
    candidates = found.unique()
    assert len(candidates) == 50
    for row in (0, 77, 199):
        distances = (candidates[candidates != row] - row).abs().sort().values
        assert sorted((found[row] - row).abs().tolist()) == distances[:2].tolist()


def test_a_rebuilt_graph_is_of_the_learned_projections():
    x = torch.randn(60, 6).double()
    embedding = family("embedding", dense(6, 9, activation="tanh"), neighbours=3, rebuilds=1)
    embedding.prepare(rows(x))
    with torch.no_grad():
        projections = embedding.eval().project(x)
        embedding.refresh()
    search = NearestNeighbors(n_neighbors=3, metric="cosine").fit(projections)
    np.testing.assert_array_equal(embedding.graph, search.kneighbors(return_distance=False))


def test_attraction_over_every_edge_is_the_laplacians_form():
    points = torch.randn(30, 4).double()
    graph = kneighbors_graph(points, 3).toarray()
    graph = np.maximum(graph, graph.T)
    i, j = graph.nonzero()
    expected = 2 * np.trace(points.numpy().T @ laplacian(graph) @ points.numpy()) / len(i)
    assert margin_terms(points[i], points[j], 1)["attraction"].item() == pytest.approx(expected)


def test_repulsion_is_a_hinge_on_the_distance_with_a_gradient_at_zero():
    first = torch.tensor([[0.0], [0.0], [5.0]], requires_grad=True)
    repulsion = margin_terms(first, torch.tensor([[0.5], [1.0], [0.0]]), margin=2)["repulsion"]
    assert repulsion.item() == pytest.approx((2**2 + 1.5**2 + 0) / 3, abs=1e-4)
    assert torch.autograd.grad(repulsion, first)[0].isfinite().all()


def test_the_contrastive_loss_against_loops():
    first, second = torch.randn(2, 4, 3).double()
    similarities = cosine_similarity(torch.cat([first, second])) / 0.3
    losses = []
    for i in range(8):
        others = [k for k in range(8) if k != i]
        losses.append(-log_softmax(similarities[i, others])[others.index((i + 4) % 8)])
    assert contrastive_loss(first, second, 0.3).item() == pytest.approx(np.mean(losses))


@pytest.mark.parametrize("loss", ["contrastive", "margin"])
def test_without_labels_it_draws_the_digits_classes_apart(loss, digits):
    model = pretrained(digits, "family=embedding", f"family.loss={loss}", "threads=1")
    x, classes = digits.train.rows.tensor(), digits.train.targets
    projected = model.unrolled.project(x).detach()
    assert silhouette_score(projected, classes) > 1.5 * silhouette_score(x.flatten(1), classes)
