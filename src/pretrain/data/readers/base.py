"""What a user's file, folder or object holds, before anything is fitted to it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pretrain.data.readers.table import Table

# The conventional value of white in 8-bit, in deeper integer and in floating-point files.
BYTE_WHITE, INTEGER_WHITE, FLOAT_WHITE = 255, 65535, 1


class Form(NamedTuple):
    """How earlier rows were read, which settles how later ones are."""

    kind: str
    # Of one row; None for a table.
    shape: tuple[int, ...] | None = None
    # For images, the value of white at their depth. Files of another depth are rescaled to it;
    # with None, every file keeps its values.
    white: int | None = None
    # Whether only the first page of an image file is read, and forced into 8 bits.
    eight_bit: bool = False


@dataclass
class Source:
    origin: str
    # A table, or an array of rows: (columns,), (channels, steps) or (channels, height, width).
    inputs: Table | np.ndarray
    # The columns that may serve as target, group or time; a table is its own.
    annotations: Table
    # The column that is the target unless the user names another.
    default_target: str | None = None
    in_test: np.ndarray | None = None
    kind: str = "table"
    channels_last: bool = False
    notes: list[str] = field(default_factory=list)
    # What may be wrong and only the user can know.
    warnings: list[str] = field(default_factory=list)
    # For a folder, each image's path within it.
    files: list[str] | None = None
    # For images that were resized as they were read: their files, or the user's own objects.
    originals: Sequence[Any] | None = None
    # For images, as in `Form`.
    white: int | None = None
    # For an array, the shape that it came in.
    own_shape: tuple[int, ...] | None = None
    # A backbone's features of these rows, kept for the next split.
    derived: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def form(self) -> Form:
        shape = None if isinstance(self.inputs, Table) else self.inputs.shape[1:]
        return Form(self.kind, shape, self.white)

    def in_own_form(self, values: np.ndarray) -> np.ndarray:
        """New values for some of an array's rows, in the layout and type that it came in."""
        dtype = self._own_type
        if dtype.kind != "f":
            limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            values = values.round().clip(*limits)
        values = np.moveaxis(values, 1, -1) if self.channels_last else values
        return values.reshape(-1, *(self.own_shape or values.shape)[1:]).astype(dtype, copy=False)

    @cached_property
    def _own_type(self) -> np.dtype:
        assert isinstance(self.inputs, np.ndarray)
        if self.white != INTEGER_WHITE:
            return self.inputs.dtype
        # Deep files are held as floats, but a file of floats would be read as white at 1.
        unsigned = self.inputs.min() >= 0 and self.inputs.max() <= INTEGER_WHITE
        return np.dtype(np.uint16 if unsigned else np.int32)


def readable(name: str) -> str:
    """A file name as text, with any bytes that are not UTF-8 spelled out."""
    return os.fsencode(name).decode(errors="backslashreplace")
