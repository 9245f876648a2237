"""How the plain peers take their steps: one by one, or replayed from a CUDA graph."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import torch
from torch import Tensor, nn

# A recording cannot allocate the optimiser's state or choose kernels, so these steps go first.
WARM_UP_STEPS = 3

Loss = Callable[..., Tensor]
# Each module with its learning rate.
Rates = Sequence[tuple[nn.Module, float]]


def shuffled(rows: int, batch_size: int, epochs: int, device: str) -> Iterator[Tensor]:
    """Batches of one size. As in pretrain, an epoch's last batch is filled from its first."""
    size = min(batch_size, rows)
    positions = torch.arange(math.ceil(rows / size) * size, device=device) % rows
    for _ in range(epochs):
        yield from torch.randperm(rows, device=device)[positions].split(size)


@cache
def _side_stream() -> torch.cuda.Stream:
    """One for all recordings, since each new stream gets workspaces of its own."""
    return torch.cuda.Stream()


class Stepper:
    """Stock Adam on `loss`, which takes the indices of one or more batches."""

    def __init__(self, rates: Rates, loss: Loss) -> None:
        self.peaks, self.loss = [lr for _, lr in rates], loss
        self.optimiser = torch.optim.Adam([{"params": m.parameters(), "lr": lr} for m, lr in rates])

    def scale_rates(self, share: float) -> None:
        for group, peak in zip(self.optimiser.param_groups, self.peaks, strict=True):
            group["lr"] = share * peak

    def __call__(self, *batches: Tensor) -> None:
        self.optimiser.zero_grad()
        self.loss(*batches).backward()
        self.optimiser.step()


class GraphStepper(Stepper):
    """The whole step recorded once, with fused Adam, as PyTorch's notes on CUDA graphs show."""

    def __init__(self, rates: Rates, loss: Loss) -> None:
        self.peaks, self.loss = [lr for _, lr in rates], loss
        # On the device, where a replayed step reads them anew.
        self.rates = [torch.tensor(lr, device="cuda") for lr in self.peaks]
        pairs = zip(rates, self.rates, strict=True)
        groups = [{"params": module.parameters(), "lr": lr} for (module, _), lr in pairs]
        self.optimiser = torch.optim.Adam(groups, fused=True, capturable=True)
        self.stream, self.graph = _side_stream(), torch.cuda.CUDAGraph()
        self.warm_ups_left = WARM_UP_STEPS
        self.slots: list[Tensor] = []

    def scale_rates(self, share: float) -> None:
        for rate, peak in zip(self.rates, self.peaks, strict=True):
            rate.fill_(share * peak)

    def __call__(self, *batches: Tensor) -> None:
        if self.warm_ups_left:
            self.warm_ups_left -= 1
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                super().__call__(*batches)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if not self.slots:
            self.slots = [batch.clone() for batch in batches]
            self.optimiser.zero_grad()
            self._record()
        for slot, batch in zip(self.slots, batches, strict=True):
            slot.copy_(batch)
        self.graph.replay()

    def _record(self) -> None:
        """Without `torch.cuda.graph`, which would empty the allocator's cache each time."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self.graph.capture_begin()
            super().__call__(*self.slots)
            self.graph.capture_end()
