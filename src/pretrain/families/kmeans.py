"""Spherical k-means."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from pretrain.data.rows import Rows
from pretrain.families.base import Family, Span
from pretrain.families.exhibits import Exhibit, Series
from pretrain.families.one_block import OneBlock
from pretrain.families.pca import decompose

# Whitening keeps at most this many components, and adds this share of their mean variance to each.
MAX_COMPONENTS = 256
RIDGE = 0.1
CHUNK_VECTORS = 4096


class SphericalKMeans(OneBlock):
    """Maximises Σᵢ maxⱼ (dⱼ·zᵢ)² over unit atoms d, for whitened inputs z (Coates and Ng 2012).

    In each iteration, every input goes to the atom with the largest |d·z|, and an atom becomes the
    normalised sum of (d·z)z over its inputs. An atom without inputs starts again from one. The
    whitening is folded into the block's weights, unless the block has whitened its patches itself.
    """

    class Settings(Family.Settings):
        iterations: PositiveInt

    closed_form = True
    mean: Tensor
    whitener: Tensor
    atoms: Tensor
    # The share of the whitened variance that is explained, before each iteration.
    explained: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        inputs = self.weight.shape[1]
        self.whitens = span.kind != "patches"
        components = min(inputs, MAX_COMPONENTS) if self.whitens else inputs
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("whitener", torch.zeros(components if self.whitens else 0, inputs))
        self.register_buffer("atoms", torch.zeros(self.signed_units, components))
        self.register_buffer("explained", torch.zeros(settings.iterations))

    def prepare(self, rows: Rows) -> None:
        vectors = self.all_vectors(rows, least=len(self.atoms))
        if self.whitens:
            found = decompose(vectors, len(self.whitener))
            self.mean.copy_(found.mean)
            self.whitener[: len(found.axes)] = found.whitener(RIDGE * found.variances.mean())
        vectors = self.whitened(vectors)
        atoms = seeds(vectors, len(self.atoms))
        total = vectors.square().sum().clamp_min(1e-12)
        for iteration in range(self.settings.iterations):
            atoms, objective = improve(atoms, vectors)
            self.explained[iteration] = objective / total
        self.atoms.copy_(atoms)
        self.fill_block(atoms @ self.whitener if self.whitens else atoms, self.mean)

    def whitened(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.whitener.T if self.whitens else vectors

    def rebuild(self, vectors: Tensor) -> Tensor:
        winners, responses = assign(self.atoms, self.whitened(vectors))
        rebuilt = self.atoms[winners] * responses[:, None]
        if not self.whitens:
            return rebuilt
        # The whitener's rows are orthogonal, so dividing by their squared lengths inverts it.
        return rebuilt / self.whitener.square().sum(1).clamp_min(1e-24) @ self.whitener + self.mean

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        caption = "The share of the whitened input's variance that its nearest atom explains."
        return [Series("Fit of the atoms", caption, self.explained, "Iteration", "Share")]


def seeds(vectors: Tensor, count: int) -> Tensor:
    """Random inputs as unit atoms, with a little noise so that none is zero or another's copy."""
    chosen = F.normalize(vectors[torch.randint(len(vectors), (count,), device=vectors.device)])
    return F.normalize(chosen + 0.01 * F.normalize(torch.randn_like(chosen)))


def assign(atoms: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """For each vector, the atom with the largest absolute response, and that response."""
    responses = vectors @ atoms.T
    winners = responses.abs().max(1, keepdim=True).indices
    return winners[:, 0], responses.gather(1, winners)[:, 0]


def improve(atoms: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The atoms after one iteration, and the objective before it."""
    sums, objective = torch.zeros_like(atoms), atoms.new_zeros(())
    for part in vectors.split(CHUNK_VECTORS):
        winners, responses = assign(atoms, part)
        sums.index_put_((winners,), part * responses[:, None], accumulate=True)
        objective += responses.square().sum()
    used = sums.any(1, keepdim=True)
    return torch.where(used, F.normalize(sums), seeds(vectors, len(atoms))), objective
