"""What a family is given: the blocks to train, and batches of their input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pretrain.data.kinds import Inputs
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.nets.activations import UNBOUNDED, Bounds
from pretrain.nets.base import Block
from pretrain.nets.noise import chance_like
from pretrain.nets.stack import Stack

# Where data has no augmentation, the share of a view's values that come from other rows.
SWAPPED_SHARE = 0.2


@dataclass(frozen=True)
class Span:
    """The blocks to train, and what is known of their input."""

    blocks: Stack
    # The range of the input's values.
    bounds: Bounds
    # How many blocks lie below.
    start: int = 0
    # The widths of the one-hot columns that end a table's row.
    category_sizes: tuple[int, ...] = ()
    # How many classes there are; 1 for regression, or without a target.
    outputs: int = 1
    # The data's preprocessing, when the input is the data itself.
    inputs: Inputs | None = None
    # The block whose fixed front end gives the input, when `blocks` starts with that block's core.
    front: Block | None = None

    @classmethod
    def over(cls, stack: Stack, block: int | None, inputs: Inputs, outputs: int) -> "Span":
        """The span of one block, counted from 1, or with `block=None` of the whole stack."""
        start = block - 1 if block else 0
        blocks = stack.part(start, block)
        first, *rest = blocks
        if first.core:
            if not (block or first.core_is_whole):
                raise UserError(
                    f"these blocks learn one at a time, from their {first.core_kind}; "
                    "use 'stages=[layerwise,probe]'"
                )
            blocks = Stack([first.core, *rest], stack.readout)
            return cls(blocks, UNBOUNDED, start, outputs=outputs, front=first)
        if start:
            return cls(blocks, stack.blocks[start - 1].bounds, start, outputs=outputs)
        return cls(blocks, inputs.bounds, 0, inputs.category_sizes, outputs, inputs)

    @property
    def kind(self) -> str:
        """What the input is.

        The data itself is "table", "image", "signal" or "text". A lower block gives "code", and a
        front end "patches" or "words".
        """
        if self.front:
            return self.front.core_kind
        return self.inputs.kind if self.inputs else "code"

    def rows(self, rows: Rows) -> Rows:
        """What the family trains on, given the rows that enter the span's lowest block."""
        return self.front.core_rows(rows) if self.front else rows


@dataclass(frozen=True)
class Batch:
    """One step's input. `x` is `rows[index]`."""

    x: Tensor
    # In training, the rows that `prepare` saw, augmented if the stage has `hints`.
    rows: Rows
    index: Tensor
    # Share of the stage's steps that are done, from 0 to 1.
    progress: float = 1.0
    # The same rows under the run's augmentation, whatever the stage; None if the run has none.
    augmented: Rows | None = None

    def views(self, count: int = 2) -> list[Tensor]:
        """Return `count` independently augmented versions of the batch, each shaped like `x`.

        Row i of every view is the same row of the data. Where the run has no augmentation, as on
        a table, a fifth of each view's values are taken from other rows of the batch instead.
        """
        if self.augmented is not None:
            return list(self.augmented[self.index.repeat(count)].chunk(count))
        return [_swapped(self.x) for _ in range(count)]


def _swapped(x: Tensor) -> Tensor:
    donors = torch.randint(len(x), x.shape, device=x.device)
    return torch.where(chance_like(SWAPPED_SHARE, x) > 0, x.gather(0, donors), x)
