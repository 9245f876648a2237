import numpy as np
import pytest
import torch
from helpers import dense, family, pretrained, rows, total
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
    total(embedding.train(), x)
    expected = NearestNeighbors(n_neighbors=7).fit(x.numpy()).kneighbors(return_distance=False)
    np.testing.assert_array_equal(embedding.graph, expected)


@pytest.mark.parametrize(("rows", "count"), [(2, 5), (31, 30), (33, 4), (1500, 12)])
def test_neighbours_are_exact_at_any_size(rows, count):
    x = torch.randn(rows, 3).double()
    search = NearestNeighbors(n_neighbors=min(count, rows - 1)).fit(x.numpy())
    np.testing.assert_array_equal(nearest_neighbours(x, count), search.kneighbors()[1])


def test_many_rows_get_most_of_their_true_neighbours_and_the_same_each_time(monkeypatch):
    monkeypatch.setattr(module, "EXACT_ROWS", 1000)
    monkeypatch.setattr(module, "CELL_ROWS", 50)
    x = torch.randn(5000, 6)
    found = nearest_neighbours(x, 5)
    true = NearestNeighbors(n_neighbors=5).fit(x.numpy()).kneighbors()[1]
    assert (found.numpy()[:, :, None] == true[:, None]).any(2).mean() > 0.9
    assert torch.equal(found, nearest_neighbours(x, 5))


@pytest.mark.parametrize("exact_rows", [100, 10_000])
def test_a_repeated_rows_neighbours_are_its_copies(exact_rows, monkeypatch):
    monkeypatch.setattr(module, "EXACT_ROWS", exact_rows)
    monkeypatch.setattr(module, "CELL_ROWS", 20)
    x = torch.eye(3).repeat(300, 1)
    found = nearest_neighbours(x, 4)
    assert (x[found] == x[:, None]).all()
    assert (found != torch.arange(900)[:, None]).all()


def test_the_first_graph_is_built_once_for_the_same_rows_and_not_on_resuming(monkeypatch):
    built = []
    monkeypatch.setattr(module, "_graphs", {})
    monkeypatch.setattr(
        module, "nearest_neighbours", lambda *given: built.append(1) or nearest_neighbours(*given)
    )

    def graph_after_a_step(x, restored=None):
        embedding = family("embedding", dense(6, 4), neighbours=3).train()
        embedding.prepare(rows(x))
        if restored is not None:
            embedding.graph = restored
        total(embedding, x)
        return embedding.graph

    x = torch.randn(40, 6).double()
    first = graph_after_a_step(x)
    expected = first.clone()
    # A rebuild writes in place, and must leave the shared graph as it was.
    first.zero_()
    assert torch.equal(graph_after_a_step(x), expected)
    graph_after_a_step(x.square(), restored=expected)
    assert len(built) == 1
    assert not torch.equal(graph_after_a_step(x.square()), expected)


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
