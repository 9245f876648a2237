"""What every kind of input has in common."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pretrain.config.data import NO_HINTS, HintsConfig, Reading
from pretrain.config.schema import Section
from pretrain.data.readers.arrays import shape_text
from pretrain.data.readers.sources import Form, Source, as_source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows

# Statistics come from at most this many values, spread over the training rows.
MAX_FITTED_VALUES = 2**23


class Baseline(NamedTuple):
    """A classical model that a comparison fits beside the networks."""

    model: Literal["linear", "trees"]
    # From a batch of prepared rows to a matrix, dense or sparse, with one row for each.
    features: Callable[[Tensor], Any]


class Inputs(Section):
    """How one kind of data becomes a network's input: fitted on training rows, saved as JSON.

    A source's `values` keep their own units and compact type. Calling the instance on a batch of
    them gives prepared rows of `shape`, and `invert` goes back.
    """

    kind: str
    # The columns that are read from a table, and what each is taken for. Empty for other sources.
    columns: Mapping[str, str] = Field(default_factory=dict)
    # The id columns of that table, which predictions repeat.
    identifiers: list[str] = Field(default_factory=list)

    # How a report shows what `preview` returns.
    shown_as: ClassVar[Literal["cells", "pictures", "lines", "sentences"]] = "cells"
    # Whether `values` are the user's own numbers, which a reconstruction or an export can use.
    reads_values: ClassVar[bool] = True

    if TYPE_CHECKING:
        # Each kind has these two, as fields or as properties.

        @property
        def shape(self) -> tuple[int, ...]:
            """The shape of one prepared row."""

        @property
        def bounds(self) -> tuple[float, float]:
            """The least and the greatest prepared value in the training rows."""

    @classmethod
    def fit(cls, source: Source, columns: Mapping[str, Any], train: np.ndarray) -> Self:
        """Fit on the rows of `source` at the positions `train`, and on no others."""
        raise NotImplementedError

    def values(self, source: Source) -> np.ndarray:
        """Every row of `source` as numbers. Raises `UserError` if they do not fit the model."""
        raise NotImplementedError

    def __call__(self, values: Tensor) -> Tensor:
        raise NotImplementedError

    def invert(self, x: Tensor) -> Tensor:
        """From prepared rows back to the form of `values`."""
        raise NotImplementedError

    @property
    def form(self) -> Form:
        return Form(self.kind, self.shape)

    def read(self, data: object, reading: Reading | None = None) -> Source:
        """Read new rows in the way that the training rows were read."""
        source = as_source(data, reading, like=self.form)
        if not isinstance(source.inputs, Table):
            return source
        table = source.inputs.with_empty_rows()
        if table is source.inputs:
            return source
        return replace(source, inputs=table, annotations=table, warnings=table.warnings)

    @property
    def names(self) -> list[str]:
        """A name for each entry on the second axis of `values`."""
        return [f"channel {k + 1}" for k in range(self.shape[0])]

    @property
    def quantities(self) -> int:
        """How many of `names`, from the first on, are measured on a scale."""
        return self.shape[0] if self.reads_values else 0

    def unfamiliar(self, source: Source) -> dict[str, np.ndarray]:
        """By column, which rows hold something that no training row did."""
        return {}

    def misses(self, fitted: Tensor, others: Tensor) -> float:
        """The share of the rows `others` that would lose something unknown to the rows `fitted`.

        Both are samples of `values`, and `fitted` are among the rows that this was fitted on.
        """
        return 0

    @property
    def category_sizes(self) -> tuple[int, ...]:
        """The widths of the one-hot groups with which a prepared row ends."""
        return ()

    @property
    def photographs(self) -> bool:
        """Whether the rows are colour images large enough for a deep residual network."""
        return False

    @property
    def default_block(self) -> str:
        """What `net.block=auto` stands for."""
        return "dense"

    def resolve_hints(self, hints: HintsConfig, flips: bool) -> HintsConfig:
        """The augmentation without any `auto`, and with zero for what this kind does not take."""
        return NO_HINTS

    def augment(self, x: Tensor, hints: HintsConfig, generator: torch.Generator | None) -> Tensor:
        """A randomly changed copy of prepared rows, under resolved `hints`."""
        return x

    def preview(self, x: Tensor) -> Any:
        """Prepared rows as a person would look at them; `shown_as` says how."""
        return self.invert(x)

    def baselines(self, pool: Rows) -> dict[str, Baseline]:
        """The classical baselines by name. What they learn without labels comes from `pool`."""
        return {"linear": Baseline("linear", flattened), "trees": Baseline("trees", flattened)}


def flattened(x: Tensor) -> np.ndarray:
    return x.flatten(1).cpu().numpy()


def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """As float64. Copied to a GPU once, since a copy for each batch would make the host wait."""
    return torch.from_numpy(np.array(values)) if device.type == "cpu" else _copied(values, device)


@lru_cache(maxsize=256)
def _copied(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, device=device)


def sample_for_fitting(rows: Rows) -> Tensor:
    return rows.spaced(
        max(500, MAX_FITTED_VALUES // max(1, math.prod(rows.values.shape[1:])))
    ).tensor()


def describe(source: Source) -> str:
    found = (
        "a table"
        if isinstance(source.inputs, Table)
        else f"rows of {shape_text(source.inputs.shape[1:])}"
    )
    return f"{source.origin} holds {found}"
