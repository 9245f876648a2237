"""Kernel PCA on landmarks, and the block that it needs."""

import math
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from pretrain.config.stages import StageName
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.base import Family, Span
from pretrain.families.common.likelihood import exact
from pretrain.families.pca import PrincipalComponents
from pretrain.nets.blocks import STATISTICS_ROWS, BlockSpec, Dense

# Directions of the landmarks' kernel matrix below this share of the largest are rounding error.
KERNEL_TOLERANCE = 1e-7


class KernelBlock(Dense):
    """A trainable projection of φ(x) = √m K^(-1/2) k(landmarks, x), for m fixed landmarks.

    φ(x)·φ(y) / m is Nyström's estimate of k(x, y), exact at the landmarks; the factor brings each
    feature near unit size, as optimisers expect. Until it is fitted, the landmarks are random.
    """

    decodable = False
    centre: Tensor
    spread: Tensor
    inverse_root: Tensor

    def __init__(self, spec: BlockSpec, kernel: str, landmarks: int, gamma: float) -> None:
        super().__init__(replace(spec, in_shape=(landmarks,), standardise=False))
        self.in_shape, self.kernel, self.gamma = spec.in_shape, kernel, gamma
        self.standardises_rows = spec.standardise
        inputs = math.prod(spec.in_shape)
        self.landmarks = nn.Parameter(torch.randn(landmarks, inputs), requires_grad=False)
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.tensor(math.sqrt(inputs)))
        self.register_buffer("inverse_root", torch.empty(landmarks, landmarks))
        if not self.inverse_root.is_meta:
            self.inverse_root.copy_(self._inverse_root())

    def prepare(self, rows: Rows) -> None:
        """Scatter the random landmarks as widely as the rows lie, and about the same centre."""
        if self.standardises_rows:
            x = rows.spaced(STATISTICS_ROWS).tensor().flatten(1)
            spread = x.var(0, correction=0).mean().sqrt()
            self.fit(x.mean(0) + spread * torch.randn_like(self.landmarks))

    def similarities(self, x: Tensor) -> Tensor:
        """In float64, since an angle loses half its digits near a landmark."""
        rows, marks = (
            ((part - self.centre) / self.spread).double() for part in (x, self.landmarks)
        )
        return (
            rbf(rows, marks, gamma=self.gamma)
            if self.kernel == "rbf"
            else arc_cosine(rows, marks, order=int(self.kernel[-1]))
        )

    def fit(self, landmarks: Tensor) -> None:
        """Rows are centred, and scaled to a mean squared norm of 1."""
        self.landmarks.copy_(landmarks)
        self.centre.copy_(landmarks.mean(0))
        self.spread.copy_((landmarks - self.centre).square().sum(1).mean().sqrt().clamp_min(1e-6))
        self.inverse_root.copy_(self._inverse_root())

    def _inverse_root(self) -> Tensor:
        values, vectors = torch.linalg.eigh(self.similarities(self.landmarks))
        kept = values > KERNEL_TOLERANCE * values[-1]
        scales = torch.where(kept, (len(values) / values.abs()).sqrt(), 0)
        return (vectors * scales @ vectors.T).to(self.landmarks.dtype)

    def patches(self, x: Tensor, per_row: int | None = None) -> Tensor:
        with exact():
            features = self.similarities(x.flatten(1)) @ self.inverse_root.double()
        return features.to(self.inverse_root.dtype)

    def pre_activation(self, x: Tensor) -> Tensor:
        return super().pre_activation(self.patches(x))

    def filters(self) -> Tensor | None:
        return None


class KernelPrincipalComponents(PrincipalComponents):
    """PCA of the block's features: kernel PCA (Schölkopf et al. 1998), on landmarks."""

    class Settings(PrincipalComponents.Settings):
        kernel: Literal["arccos0", "arccos1", "arccos2", "rbf"]
        landmarks: PositiveInt
        gamma: PositiveFloat

    @classmethod
    def for_stage(cls, stage: StageName, span: Span, settings: Any) -> Family:
        if stage == "unrolled":
            raise UserError("a kernel has no way back to unroll; use 'stages=[layerwise,finetune]'")
        if not all(isinstance(block, KernelBlock) for block in span.blocks):
            raise UserError(
                "kernel PCA brings its own block; use it without net.block or net.dense"
            )
        return super().for_stage(stage, span, settings)

    def prepare(self, rows: Rows) -> None:
        assert isinstance(self.block, KernelBlock)
        # With fewer rows than landmarks, some are repeated, which changes nothing.
        chosen = torch.randperm(len(rows))[torch.arange(len(self.block.landmarks)) % len(rows)]
        self.block.fit(rows.select(chosen).tensor().flatten(1))
        super().prepare(rows)


def arc_cosine(x: Tensor, y: Tensor, order: int) -> Tensor:
    """Cho and Saul 2009: |x|ⁿ|y|ⁿ Jₙ(θ) / π, the kernel of infinitely many threshold units."""
    norms = (x.square().sum(1, keepdim=True) * y.square().sum(1) + 1e-24).sqrt()
    # Just short of ±1, where the angle has an infinite gradient.
    cos = (x @ y.T / norms).clamp(-1 + 1e-12, 1 - 1e-12)
    sin = (1 - cos.square()).sqrt()
    # In fp32, which is all that ONNX runtimes offer; from both sides, that loses nothing.
    rest = math.pi - torch.atan2(sin.float(), cos.float()).to(cos.dtype)
    if order == 0:
        return rest / math.pi
    angular = sin + rest * cos if order == 1 else 3 * sin * cos + rest * (1 + 2 * cos.square())
    return norms**order * angular / math.pi


def rbf(x: Tensor, y: Tensor, gamma: float) -> Tensor:
    distances = x.square().sum(1, keepdim=True) + y.square().sum(1) - 2 * x @ y.T
    return (-gamma * distances).exp()
