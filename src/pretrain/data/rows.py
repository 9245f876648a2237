"""Rows of network input, read by index and prepared a batch at a time."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

Transform = Callable[[Tensor], Tensor]

# Small enough that a convolution's maps for one chunk stay in the processor's cache.
CHUNK_VALUES = 2**17
CHUNK_ROWS = 2048
# Data that would take more of a GPU's memory than this stays on the host.
GPU_SHARE = 0.25
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Rows:
    """A view of `values`, which keep their compact type and may be a file mapped into memory."""

    values: Tensor | np.ndarray
    # Where batches go; the values follow only if there is room.
    device: torch.device = CPU
    transforms: tuple[Transform, ...] = ()
    subset: Tensor | None = None

    def __len__(self) -> int:
        return len(self.values if self.subset is None else self.subset)

    @property
    def size(self) -> int:
        """How many values a row has, before any transform."""
        return max(1, math.prod(self.values.shape[1:]))

    @property
    def on_device(self) -> bool:
        return isinstance(self.values, Tensor) and self.values.device.type == self.device.type

    def __getitem__(self, index: Tensor) -> Tensor:
        positions = self._positions(index)
        if isinstance(self.values, Tensor):
            x = self.values.index_select(0, positions).to(self.device)
        else:
            x = _as_tensor(self.values[positions.numpy()]).to(self.device)
        for transform in self.transforms:
            x = transform(x)
        return x

    def _positions(self, index: Tensor) -> Tensor:
        index = index.to(self.values.device if isinstance(self.values, Tensor) else CPU)
        return index if self.subset is None else self.subset[index]

    def select(self, index: Tensor) -> "Rows":
        return replace(self, subset=self._positions(index))

    def map(self, transform: Transform) -> "Rows":
        return replace(self, transforms=(*self.transforms, transform))

    def to(self, device: torch.device) -> "Rows":
        if device.type == "cpu" or self.values.nbytes > GPU_SHARE * _gpu_bytes(device):
            return replace(self, device=device)
        values = self.values if isinstance(self.values, Tensor) else _as_tensor(self.values)
        subset = None if self.subset is None else self.subset.to(device)
        return replace(self, values=values.to(device), device=device, subset=subset)

    def spaced(self, limit: int) -> "Rows":
        """At most `limit` rows, spread evenly so that sorted data is still represented."""
        return self.select(torch.arange(0, len(self), max(1, math.ceil(len(self) / limit))))

    def chunks(self, size: int | None = None) -> Iterator[Tensor]:
        most = chunk_values(self.device) // self.size
        size = size or max(2, min(CHUNK_ROWS, most))
        # Even parts: a last chunk of one row would break batch statistics.
        for index in torch.arange(len(self)).tensor_split(max(1, len(self) // size)):
            yield self[index]

    @torch.no_grad()
    def tensor(self) -> Tensor:
        return torch.cat(list(self.chunks()))

    def digest(self) -> str:
        """A hash of the values, before any transform."""
        found = hashlib.sha256(repr(self.values.shape[1:]).encode())
        for chunk in replace(self, transforms=(), device=CPU).chunks():
            found.update(chunk.contiguous().numpy().data)
        return found.hexdigest()

    def stored(self) -> "Rows":
        """The same rows with their transforms applied once and for all."""
        return Rows(self.tensor(), self.device)

    @torch.no_grad()
    def mean(
        self, measure: Callable[[Tensor], dict[str, Tensor]], chunk: int | None = None
    ) -> dict[str, Tensor]:
        """The mean over rows of each named per-row measure, summed in float64."""
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        for x in self.chunks(chunk):
            for name, values in measure(x).items():
                totals[name] = totals[name] + values.sum(0, dtype=torch.float64)
        return {name: total / len(self) for name, total in totals.items()}


def chunk_values(device: torch.device) -> int:
    """How many input values to take at once. A GPU is idle unless it gets many."""
    return CHUNK_VALUES if device.type == "cpu" else 32 * CHUNK_VALUES


def _as_tensor(values: np.ndarray) -> Tensor:
    """In a type that torch can compute with, whatever the file's type and byte order."""
    kind = np.uint8 if values.dtype == np.uint8 else np.promote_types(values.dtype, np.float32)
    return torch.from_numpy(np.require(values, kind, ["C", "W"]))


def _gpu_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory
