"""Sparse coding, with a block that learns to predict the codes."""

import math

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.data.rows import Rows
from pretrain.families.base import Batch, Family, Span, Terms, batch_loss
from pretrain.families.common.likelihood import exact, full_precision
from pretrain.families.exhibits import Exhibit, Histogram
from pretrain.families.one_block import OneBlock
from pretrain.nets.blocks import STATISTICS_ROWS

# An atom that no row has used for this many steps starts again from a row.
IDLE_STEPS = 50


class SparseCoding(OneBlock):
    """½‖x − μ − Dᵀa‖² + λ‖a‖₁ over codes a and unit atoms (Olshausen and Field 1996).

    FISTA finds a, and D follows its gradient. The block is fitted to a by squared error
    (Kavukcuoglu et al. 2008): a rectifier's output to codes that are kept non-negative, any other
    block's linear map to signed ones. λ is `sparsity` times the inputs' standard deviation.
    """

    class Settings(Family.Settings):
        sparsity: PositiveFloat
        iterations: PositiveInt

    skips_norm = True
    mean: Tensor
    threshold: Tensor
    idle: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        atoms, inputs = self.weight.shape
        self.atoms = nn.Parameter(torch.zeros(atoms, inputs))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("threshold", torch.zeros(()))
        self.register_buffer("idle", torch.zeros(atoms))
        self.residuals = torch.empty(0)

    def prepare(self, rows: Rows) -> None:
        vectors = rows.spaced(STATISTICS_ROWS).map(self.vectors).tensor()
        self.mean.copy_(vectors.mean(0))
        self.residuals = vectors - self.mean
        self.threshold.copy_(self.settings.sparsity * self.residuals.square().mean().sqrt())
        self.atoms.copy_(self._fresh_atoms())

    def codes(self, centred: Tensor) -> Tensor:
        positive, atoms = self.block.activation.rectifies, self.atoms.detach()
        return fista(centred, atoms, self.threshold, self.settings.iterations, positive)

    def loss(self, batch: Batch) -> Terms:
        vectors = self.vectors(batch.x)
        with exact():
            codes = self.codes(vectors - self.mean)
            # Normalising unit atoms changes nothing, but keeps the gradient along the constraint.
            residuals = vectors - self.mean - codes @ F.normalize(self.atoms)
        if self.training:
            self.idle.add_(1).mul_(~codes.any(0))
            self.residuals = residuals.detach()
        predicted = full_precision(F.linear(vectors, self.weight, self.block.linear.bias))
        if self.block.activation.rectifies:
            # Below zero is right for a code of zero; unlike a rectifier, this leaves no unit dead.
            predicted = torch.where(codes > 0, predicted, predicted.relu())
        return {
            "reconstruction": batch_loss(residuals.square()) / 2,
            "sparsity": self.threshold * batch_loss(codes.abs()),
            "prediction": batch_loss((predicted - codes).square()),
        }

    def constrain(self) -> None:
        unused = self.idle >= IDLE_STEPS
        self.atoms.copy_(torch.where(unused[:, None], self._fresh_atoms(), F.normalize(self.atoms)))
        self.idle.mul_(~unused)

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        code = self.codes(self.vectors(x) - self.mean).flatten()
        caption = f"Of the inferred coefficients, {(code == 0).float().mean():.1%} are zero."
        return [Histogram("The sparse code", caption, code, "Coefficient")]

    def rebuild(self, vectors: Tensor) -> Tensor:
        return self.codes(vectors - self.mean) @ self.atoms + self.mean

    def _fresh_atoms(self) -> Tensor:
        chosen = torch.randint(len(self.residuals), self.idle.shape, device=self.idle.device)
        # Two exact copies would get the same gradients for ever.
        jitter = 0.2 * F.normalize(torch.randn_like(self.atoms))
        return F.normalize(F.normalize(self.residuals[chosen]) + jitter)


def eigenvalue_bound(gram: Tensor) -> Tensor:
    """‖G⁸‖^(1/8): just above the largest eigenvalue, and cheaper than finding that."""
    size = torch.linalg.matrix_norm(gram) + 1e-12
    power = torch.linalg.matrix_power(gram / size, 8)
    return size * torch.linalg.matrix_norm(power) ** (1 / 8) + 1e-12


def fista(x: Tensor, atoms: Tensor, threshold: Tensor, iterations: int, positive: bool) -> Tensor:
    """Beck and Teboulle 2009."""
    gram = atoms @ atoms.T
    step = 1 / eigenvalue_bound(gram)
    carry = torch.eye(len(atoms), dtype=x.dtype, device=x.device) - step * gram
    drive, cut = step * x @ atoms.T, step * threshold
    codes = ahead = torch.zeros_like(drive)
    momentum = 1.0
    for _ in range(iterations):
        moved = torch.addmm(drive, ahead, carry)
        shrunk = (moved - cut).relu() if positive else moved - moved.clamp(-cut, cut)
        following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead = shrunk + (momentum - 1) / following * (shrunk - codes)
        codes, momentum = shrunk, following
    return codes
