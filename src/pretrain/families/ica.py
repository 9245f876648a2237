"""Independent components, by infomax or under an orthonormality constraint."""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.data.rows import Rows
from pretrain.families.base import Batch, Span, Terms, batch_loss
from pretrain.families.common.likelihood import exact
from pretrain.families.pca import PrincipalComponents
from pretrain.nets.fast_cpu import softplus

SMOOTHING = 1e-2


class IndependentComponents(PrincipalComponents):
    """u = Wz for whitened z and square W, minimising

    infomax      −log|det W| − Σ log s'(uᵢ) (Bell and Sejnowski 1995);
    orthonormal  Σ √(uᵢ² + 0.01), with W projected onto WWᵀ = I after each step (Le et al. 2011).

    z is the ZCA-whitened input, held in the coordinates of the principal components that are kept,
    so that no filter can fall into the null space. Both losses suit heavy-tailed sources.
    """

    class Settings(PrincipalComponents.Settings):
        whiten: Literal[True] = True
        method: Literal["infomax", "orthonormal"]
        variance_kept: Annotated[float, Field(gt=0, le=1)]
        epsilon: NonNegativeFloat

    closed_form = False
    whitener: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        self.rank = len(self.components)
        self.full_unmixing = nn.Parameter(torch.zeros(self.rank, self.rank))
        self.register_buffer("whitener", torch.zeros(self.components.shape))

    @property
    def unmixing(self) -> Tensor:
        return self.full_unmixing[: self.rank, : self.rank]

    @property
    def replayable(self) -> bool:
        # Decompositions report their status to the host.
        return False

    def prepare(self, rows: Rows) -> None:
        _, variances, components = self.find_components(rows)
        before = variances.cumsum(0) - variances
        self.rank = int((before < self.settings.variance_kept * variances.sum()).sum())
        floor = self.settings.epsilon * variances[: self.rank].mean()
        self.whitener[: self.rank] = (components / (variances + floor).sqrt()[:, None])[: self.rank]
        # A random rotation, since the principal axes can be a stationary point.
        self.unmixing.copy_(nearest_orthonormal(torch.randn_like(self.unmixing)))

    def loss(self, batch: Batch) -> Terms:
        with exact():
            whitened = (self.vectors(batch.x) - self.mean) @ self.whitener[: self.rank].T
            u = whitened @ self.unmixing.T
            if self.settings.method == "orthonormal":
                # Changes nothing while WWᵀ = I, but keeps the gradient along that constraint.
                u = 1.5 * u - 0.5 * u @ self.unmixing @ self.unmixing.T
                return {"sparsity": batch_loss((u.square() + SMOOTHING).sqrt())}
            return {
                "sources": batch_loss(2 * softplus(u) - u),
                "volume": -torch.linalg.slogdet(self.unmixing).logabsdet,
            }

    def constrain(self) -> None:
        if self.settings.method == "orthonormal":
            self.unmixing.copy_(nearest_orthonormal(self.unmixing))

    def finish(self, head: nn.Linear | None) -> None:
        # Whitened inputs have unit variance, so unit rows give the sources unit variance too.
        self.fill_block(F.normalize(self.unmixing) @ self.whitener[: self.rank], self.mean)


def nearest_orthonormal(matrix: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right
