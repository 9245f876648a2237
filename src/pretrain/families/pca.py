"""Principal components: the linear autoencoder, in closed form."""

import math
from typing import Any

import torch
from torch import Tensor

from pretrain.config import StageName
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.ae import STATISTICS_ROWS, Autoencoder
from pretrain.families.base import Family, Span, per_row

# Beyond these, more rows change little, and the full covariance matrix costs too much.
MAX_VALUES = 2**26
MAX_EXACT_INPUTS = 4096
# Directions with less than this share of the largest variance are rounding error.
RANK_TOLERANCE = 1e-9


class PrincipalComponents(Family):
    """h = W(x − μ), where the rows of W are the leading eigenvectors of the covariance.

    A convolution is fitted on its patches. Under a rectifier each component takes two units, +w
    and −w, so that its sign survives. Before a non-linear activation, W is scaled as a whole to
    give a mean variance of 1. Units beyond the rank keep their random weights.
    """

    class Settings(Family.Settings):
        center: bool
        whiten: bool

    closed_form = True
    components: Tensor
    variances: Tensor
    mean: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        block = span.blocks.blocks[0]
        units, inputs = block.linear.weight.flatten(1).shape
        count = min(inputs, math.ceil(units / 2) if block.activation.rectifies else units)
        self.register_buffer("components", torch.zeros(count, inputs))
        self.register_buffer("variances", torch.zeros(count))
        self.register_buffer("mean", torch.zeros(inputs))

    @classmethod
    def for_stage(cls, stage: StageName, span: Span, settings: Any) -> Family:
        if stage == "joint":
            raise UserError("a closed form has no loss to add; use 'stages=[layerwise,finetune]'")
        if stage == "unrolled":
            return Unrolled(span, Autoencoder.Settings(likelihood="gaussian"))
        return cls(span, settings)

    def prepare(self, rows: Rows) -> None:
        patches = rows.map(self.span.blocks.blocks[0].patches)
        per_row_values = patches[torch.arange(1)].numel()
        patches = patches.spaced(max(2 * len(self.components), MAX_VALUES // per_row_values))
        mean, variances, components = decompose(patches, len(self.components), self.settings.center)
        rank = int((variances > RANK_TOLERANCE * variances[0]).sum())
        self.mean.copy_(mean)
        self.variances[:rank] = variances[:rank]
        self.components[:rank] = components[:rank]
        self._fill_block(components[:rank], variances[:rank, None], mean)

    def _fill_block(self, weight: Tensor, variances: Tensor, mean: Tensor) -> None:
        block = self.span.blocks.blocks[0]
        if self.settings.whiten:
            weight = weight / variances.sqrt()
        elif block.spec.activation != "linear":
            weight = weight / variances.mean().sqrt()
        if block.activation.rectifies:
            weight = torch.stack([weight, -weight], dim=1).flatten(0, 1)
        units, *unit_shape = block.linear.weight.shape
        weight = weight[:units]
        assert block.linear.bias is not None
        block.linear.weight[: len(weight)] = weight.unflatten(1, unit_shape)
        block.linear.bias[: len(weight)] = -weight @ mean
        if len(weight) < units:
            self.notes.append(
                f"the inputs have rank {len(variances)}, which fills {len(weight)} of {units} "
                "units; the rest stay random"
            )

    def _project(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.components.T @ self.components + self.mean

    def reconstruct(self, x: Tensor) -> Tensor:
        if x[0].numel() != len(self.mean):
            raise UserError("components of patches do not rebuild an image; use net=mlp")
        return self._project(x.flatten(1)).view_as(x)

    @property
    def finds_outliers(self) -> bool:
        whole_rows = len(self.mean) == math.prod(self.span.blocks.in_shape)
        return whole_rows and bool(self.variances.all()) and len(self.variances) < len(self.mean)

    def evaluate(self, rows: Rows) -> dict[str, float]:
        def residual(x: Tensor) -> dict[str, Tensor]:
            patches = self.span.blocks.blocks[0].patches(x)
            errors = per_row((patches - self._project(patches)).square())
            # On maps, the mean over a row's patches.
            return {"squared_error": errors.view(len(x), -1).mean(1)}

        return {name: mean.item() for name, mean in rows.mean(residual).items()}


class Unrolled(Autoencoder):
    """Plain reconstruction, from the least-squares way back through each dense block."""

    def prepare(self, rows: Rows) -> None:
        super().prepare(rows)
        x = rows.spaced(STATISTICS_ROWS).tensor()
        for mirror in self.decoder.mirrors:
            code = mirror.block(x)
            if code.dim() == 2:
                inputs, centred = x.flatten(1), code - code.mean(0)
                mirror.weight.copy_(torch.linalg.pinv(centred, rtol=1e-2) @ inputs)
                mirror.bias.copy_((inputs - code @ mirror.weight).mean(0).view_as(mirror.bias))
            x = code


def decompose(vectors: Rows, count: int, center: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The mean (0 if not centred), the `count` largest variances, and their directions."""
    x = vectors.tensor()
    mean = x.mean(0).double() * center
    if x.shape[1] > MAX_EXACT_INPUTS:
        rank = min(count + 20, *x.shape)
        _, singular, directions = torch.svd_lowrank(x.double() - mean, rank, niter=4)
        return mean, singular[:count].square() / len(x), directions.T[:count]
    scatter = x.new_zeros(len(mean), len(mean), dtype=torch.float64)
    for part in x.split(4096):
        centred = part.double() - mean
        scatter.addmm_(centred.T, centred)
    variances, directions = torch.linalg.eigh(scatter / len(x))
    return mean, variances.flip(0)[:count], directions.T.flip(0)[:count]
