"""What the methods that fit one linear map share, on rows or on a convolution's patches."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from pretrain.config.stages import StageName
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder
from pretrain.families.base import Family, Span
from pretrain.families.common.likelihood import LikelihoodName, full_precision
from pretrain.nets.base import Block, LinearBlock, as_linear
from pretrain.nets.blocks import STATISTICS_ROWS

PATCHES_PER_ROW = 4
# Beyond this many values, more rows change a mean or a covariance little.
MAX_VALUES = 2**26


class OneBlock(Family):
    """An objective for a single block. Over a whole stack, plain reconstruction takes its place."""

    needs_one_matrix = True

    def __init__(self, span: Span, settings: Any) -> None:
        _check_one_matrix(span.blocks.blocks[0])
        super().__init__(span, settings)

    @classmethod
    def for_stage(cls, stage: StageName, span: Span, settings: Any) -> Family:
        if stage == "joint":
            what = (
                "is a closed form, with no loss" if cls.closed_form else "has no loss over a stack"
            )
            raise UserError(f"this method {what} to add; use 'stages=[layerwise,finetune]'")
        if stage == "unrolled":
            return Unrolled(
                span, Autoencoder.Settings(likelihood=cls.unrolled_likelihood(settings))
            )
        return cls(span, settings)

    @classmethod
    def unrolled_likelihood(cls, settings: Any) -> LikelihoodName:
        return "gaussian"

    @property
    def block(self) -> LinearBlock:
        return cast(LinearBlock, self.span.blocks.blocks[0])

    @property
    def weight(self) -> Tensor:
        """The block's linear map as (units, inputs)."""
        return self.block.linear.weight.flatten(1)

    @property
    def signed_units(self) -> int:
        """How many signed features fit: under a rectifier each takes two units, +w and −w."""
        units = len(self.block.linear.weight)
        return math.ceil(units / 2) if self.pairs_units else units

    @property
    def pairs_units(self) -> bool:
        # A wide block keeps both signs of each atom by itself.
        return self.block.activation.rectifies and self.span.kind != "patches"

    @property
    def whole_rows(self) -> bool:
        """Whether the vectors are the rows themselves."""
        return len(self.block.out_shape) == 1 and self.block.decodable

    def vectors(self, x: Tensor) -> Tensor:
        """What one step trains on: the rows, or a few random patches of each."""
        return full_precision(self.block.patches(x, PATCHES_PER_ROW))

    def all_vectors(self, rows: Rows, least: int) -> Tensor:
        """Every patch of as many rows as memory allows, and of no fewer than `least`."""
        patches = rows.map(self.block.patches)
        return patches.spaced(max(least, MAX_VALUES // patches[torch.arange(1)].numel())).tensor()

    def fill_block(self, weight: Tensor, mean: Tensor) -> None:
        """Make the block compute weight · (x − mean). Units left over keep their random weights."""
        linear = self.block.linear
        if self.pairs_units:
            weight = torch.stack([weight, -weight], dim=1).flatten(0, 1)
        units, *unit_shape = linear.weight.shape
        weight = weight[:units]
        assert linear.bias is not None
        linear.weight[: len(weight)] = weight.unflatten(1, unit_shape)
        linear.bias[: len(weight)] = -weight @ mean
        if len(weight) < units:
            self.notes.append(
                f"the components found fill {len(weight)} of {units} units; the rest stay random"
            )

    def rebuild(self, vectors: Tensor) -> Tensor:
        raise NotImplementedError

    def reconstruct(self, x: Tensor) -> Tensor:
        if not self.whole_rows:
            raise UserError("this model was not fitted on whole rows, so it cannot rebuild one")
        return self.block.restore(self.rebuild(self.block.patches(x))).view_as(x)

    @property
    def finds_outliers(self) -> bool:
        return self.whole_rows

    def evaluate(self, rows: Rows) -> dict[str, float]:
        """The squared error of a row or, on maps, of a patch."""
        vectors = rows.map(self.vectors).tensor()
        errors = [(self.rebuild(part) - part).square().sum() for part in vectors.split(1024)]
        return {"squared_error": float(sum(errors) / self.block.gain**2) / len(vectors)}


def _check_one_matrix(block: Block) -> None:
    fitted = ("linear.", "norm.")
    others = [
        name
        for name, parameter in block.named_parameters()
        if parameter.requires_grad and not name.startswith(fitted)
    ]
    if others or not as_linear(block):
        reason = f"would leave `{others[0]}` untrained" if others else "this block has none"
        raise UserError(
            f"this method fits one weight matrix, and {reason}; use net=mlp, net=conv or net=wide"
        )


class Unrolled(Autoencoder):
    """Plain reconstruction, from the least-squares way back through each dense block."""

    def prepare(self, rows: Rows) -> None:
        super().prepare(rows)
        x = rows.spaced(STATISTICS_ROWS).tensor()
        for mirror in self.decoder.mirrors:
            code = mirror.block(x)
            if code.dim() == 2 and mirror.weight.dim() == 2:
                inputs, centred = x.flatten(1), code - code.mean(0)
                mirror.weight.copy_(torch.linalg.pinv(centred, rtol=1e-2) @ inputs)
                mirror.bias.copy_((inputs - code @ mirror.weight).mean(0).view_as(mirror.bias))
            x = code
