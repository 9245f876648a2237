"""The order in which training sees rows."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return math.ceil(rows / batch_size)


def batch_indices(
    rows: int, batch_size: int, generator: torch.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Shuffled batches of one size, without end. An epoch's last batch is filled from its first."""
    size = min(batch_size, rows)
    positions = torch.arange(steps_per_epoch(rows, size) * size) % rows
    while True:
        # Many short epochs at a time, since each copy to a GPU makes the host wait.
        orders = [torch.randperm(rows, generator=generator) for _ in range(max(1, 4096 // rows))]
        yield from torch.stack(orders)[:, positions].to(device).view(-1, size)
