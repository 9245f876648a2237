"""Which rows are held out, and which of the rest show their labels."""

import torch
from torch import Tensor


def hold_out(rows: int, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Indices of the rows kept and of `count` rows held out, chosen without seeing labels."""
    order = torch.randperm(rows, generator=generator)
    return order[count:].sort().values, order[:count].sort().values


def label_order(targets: Tensor, stratify: bool, generator: torch.Generator) -> Tensor:
    """The rows with a target, in the order in which a growing budget takes them.

    With `stratify`, one row of each class comes first, and every longer prefix follows the
    classes' proportions.
    """
    order = torch.randperm(len(targets), generator=generator)
    order = order[~targets[order].isnan()]
    if not stratify:
        return order
    classes = targets[order].long()
    sizes = classes.bincount()
    grouped = classes.argsort(stable=True)
    rank = torch.empty_like(order)
    rank[grouped] = torch.arange(len(order)) - (sizes.cumsum(0) - sizes)[classes[grouped]]
    due = torch.where(rank == 0, 0, (rank.double() + 0.5) / sizes[classes])
    return order[due.argsort(stable=True)]
