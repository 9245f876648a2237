"""Nearest neighbours among many rows."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.data.rows import Rows, Transform
from pretrain.families.common.likelihood import exact
from pretrain.families.pca import decompose

# Neighbours are sought among this many random rows, so that the cost is linear in the rest.
MAX_CANDIDATES = 100_000
COMPONENTS = 50
COMPONENT_ROWS = 5000
GROUP = 32
# How many distances are held at once.
SLICE_VALUES = {"cpu": 2**22, "cuda": 2**27}


def principal_coordinates(rows: Rows) -> Transform:
    """The map to the first principal components of `rows`, where distances are cheap."""
    sample = rows.spaced(COMPONENT_ROWS).tensor().flatten(1).float()
    with exact():
        mean, _, axes = decompose(sample, COMPONENTS)
    return lambda x: (x.flatten(1) - mean.to(x)) @ axes.T.to(x)


def nearest_neighbours(points: Tensor, count: int) -> Tensor:
    """For each point, the positions of the nearest others, nearest first."""
    points = points.to(torch.promote_types(points.dtype, torch.float32))
    own = torch.arange(len(points), device=points.device)
    candidates = torch.randperm(len(points), device=points.device)[:MAX_CANDIDATES]
    count = min(count, len(candidates) - 1)
    groups = math.ceil(len(candidates) / GROUP)
    padding = groups * GROUP - len(candidates)
    # Squared distances less the point's own length, which does not change their order.
    lengths = points[candidates].square().sum(1, keepdim=True)
    others = F.pad(torch.cat([-2 * points[candidates], lengths], 1), (0, 0, 0, padding))
    others[len(candidates) :, -1] = torch.finfo(points.dtype).max
    # Where each point is among the candidates; if it is not, any place and no effect.
    places = torch.zeros_like(own).index_put((candidates,), own[: len(candidates)])
    itself = points.new_zeros(len(points)).index_fill(0, candidates, math.inf)
    members, found = torch.arange(GROUP, device=points.device)[:, None] * groups, []
    with exact():
        for part in own.split(max(16, SLICE_VALUES[points.device.type] // len(others))):
            distances = F.pad(points[part], (0, 1), value=1) @ others.T
            distances.scatter_add_(1, places[part, None], itself[part, None])
            # The nearest points lie in the groups with the lowest minima, and a minimum is far
            # quicker to find than a ranking.
            minima = distances.view(-1, GROUP, groups).amin(1)
            best = minima.topk(min(count, groups), largest=False, sorted=False).indices
            shortlist = (best[:, None] + members).flatten(1)
            nearest = distances.gather(1, shortlist).topk(count, largest=False).indices
            found.append(candidates[shortlist.gather(1, nearest)])
    return torch.cat(found)
