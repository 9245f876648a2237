"""Rows of network input, read by index and prepared a batch at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Transform = Callable[[Tensor], Tensor]

# Small enough that a convolution's maps for one chunk stay in the processor's cache.
CHUNK_VALUES = 2**17


@dataclass(frozen=True)
class Rows:
    """A view of `values`, which keep their compact type and are never copied as a whole."""

    values: Tensor
    device: torch.device
    transforms: tuple[Transform, ...] = ()
    subset: Tensor | None = None

    def __len__(self) -> int:
        return len(self.values if self.subset is None else self.subset)

    def __getitem__(self, index: Tensor) -> Tensor:
        x = self.values.index_select(0, self._positions(index)).to(self.device).float()
        for transform in self.transforms:
            x = transform(x)
        return x

    def _positions(self, index: Tensor) -> Tensor:
        index = index.to(self.values.device)
        return index if self.subset is None else self.subset[index]

    def select(self, index: Tensor) -> "Rows":
        return replace(self, subset=self._positions(index))

    def map(self, transform: Transform) -> "Rows":
        return replace(self, transforms=(*self.transforms, transform))

    def to(self, device: torch.device) -> "Rows":
        subset = None if self.subset is None else self.subset.to(device)
        return replace(self, values=self.values.to(device), device=device, subset=subset)

    def spaced(self, limit: int) -> "Rows":
        """At most `limit` rows, spread evenly so that sorted data is still represented."""
        return self.select(torch.arange(0, len(self), math.ceil(len(self) / limit)))

    def chunks(self, size: int | None = None) -> Iterator[Tensor]:
        size = size or max(2, CHUNK_VALUES // math.prod(self.values.shape[1:]))
        # Even parts: a last chunk of one row would break batch statistics.
        for index in torch.arange(len(self)).tensor_split(max(1, len(self) // size)):
            yield self[index]

    @torch.no_grad()
    def tensor(self) -> Tensor:
        return torch.cat(list(self.chunks()))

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
