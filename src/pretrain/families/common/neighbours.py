"""Nearest neighbours among many rows: exact up to `EXACT_ROWS`, and approximate above that."""

import hashlib
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.data.rows import Rows, Transform
from pretrain.families.common.likelihood import exact, full_precision
from pretrain.families.pca import decompose
from pretrain.seeding import seeded, stream

COMPONENTS = 50
COMPONENT_ROWS = 5000
EXACT_ROWS = 100_000
# Above that, k-means makes cells of about CELL_ROWS, and a row is compared with its nearest cells.
CELL_ROWS = 1000
PROBED_CELLS = 12
KMEANS_ROWS_PER_CELL = 50
KMEANS_ITERATIONS = 8
# How many distances are held at once.
SLICE_VALUES = {"cpu": 2**20, "cuda": 2**27}
CACHED_GRAPHS = 5

_graphs: dict[tuple[object, ...], Tensor] = {}


def principal_coordinates(rows: Rows) -> Transform:
    """The map to the first principal components of `rows`, where distances are cheap."""
    sample = rows.spaced(COMPONENT_ROWS).tensor().flatten(1).float()
    # Wide rows are decomposed by a random method, which must not depend on the run's seed.
    with exact(), seeded(0):
        mean, _, axes = decompose(sample, COMPONENTS)
    return lambda x: (x.flatten(1) - mean.to(x)) @ axes.T.to(x)


def input_graph(rows: Rows, count: int) -> Tensor:
    """The neighbours of each row by principal components. A process's seeds and arms share it."""
    with exact():
        points = rows.map(principal_coordinates(rows)).tensor()
    key = (hashlib.sha256(points.cpu().numpy().data).digest(), points.shape, points.device, count)
    if key not in _graphs:
        if len(_graphs) == CACHED_GRAPHS:
            del _graphs[next(iter(_graphs))]
        _graphs[key] = nearest_neighbours(points, count).cpu()
    return _graphs[key].to(points.device, copy=True)


@torch.no_grad()
def nearest_neighbours(points: Tensor, count: int) -> Tensor:
    """For each point, the positions of the nearest others, nearest first.

    The same points always give the same graph, and no random stream of the run is used.
    """
    count = min(count, len(points) - 1)
    # Shuffled, so that ties and samples do not follow the order of a sorted file.
    order = torch.randperm(len(points), generator=stream(0, "neighbours")).to(points.device)
    points = full_precision(points)[order]
    with exact():
        if len(points) <= EXACT_ROWS:
            found = _search(points, points, count + 1)[1]
        else:
            found = _search_cells(points, count + 1)
    # Drop the point itself or, where identical points have crowded it out, the farthest one.
    itself = found == torch.arange(len(points), device=points.device)[:, None]
    kept = itself.byte().argsort(dim=1, stable=True)[:, :count]
    return torch.empty_like(kept).index_copy_(0, order, order[found.gather(1, kept)])


def _search(queries: Tensor, candidates: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The squared distances and positions of each query's `count` nearest candidates.

    Each distance lacks the query's own squared length, which does not change their order.
    """
    # The nearest candidates lie in the groups with the lowest minima, and a minimum is far quicker
    # to find than a ranking. This size makes the two rankings equally long.
    size = min(32, math.ceil(math.sqrt(len(candidates) / count)))
    groups = math.ceil(len(candidates) / size)
    weights = torch.cat([-2 * candidates, candidates.square().sum(1, keepdim=True)], 1)
    weights = F.pad(weights, (0, 0, 0, size * groups - len(candidates)))
    weights[len(candidates) :, -1] = torch.finfo(weights.dtype).max
    members = torch.arange(size, device=queries.device)[:, None] * groups
    # Allocated once: small results kept between large temporaries would fragment the heap, until
    # it held nearly every distance.
    step = min(len(queries), max(64, SLICE_VALUES[queries.device.type] // len(weights)))
    buffer = queries.new_empty(step, len(weights))
    least = queries.new_empty(len(queries), count)
    found = torch.empty_like(least, dtype=torch.long)
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        padded = F.pad(queries[part], (0, 1), value=1)
        distances = torch.mm(padded, weights.T, out=buffer[: len(padded)])
        minima = distances.view(-1, size, groups).amin(1)
        best = minima.topk(min(count, groups), largest=False, sorted=False).indices
        shortlist = (best[:, None] + members).flatten(1)
        least[part], nearest = distances.gather(1, shortlist).topk(count, largest=False)
        found[part] = shortlist.gather(1, nearest)
    return least, found


def _search_cells(points: Tensor, count: int) -> Tensor:
    """Search an inverted file (Jégou et al. 2011), one cell at a time."""
    centres = _kmeans(points, len(points) // CELL_ROWS)
    probes = _search(points, centres, min(PROBED_CELLS, len(centres)))[1]
    members, visitors = _by_cell(probes[:, :1], len(centres)), _by_cell(probes, len(centres))
    least = points.new_full((len(points), count), math.inf)
    # A point whose cells hold too few others is left as its own neighbour.
    found = torch.arange(len(points), device=points.device)[:, None].repeat(1, count)
    for candidates, queries in zip(members, visitors, strict=True):
        # Identical rows share a cell, whose cost would otherwise grow with its square.
        candidates = candidates[: 4 * CELL_ROWS]
        if not len(candidates):
            continue
        distances, nearest = _search(
            points[queries], points[candidates], min(count, len(candidates))
        )
        least[queries], kept = torch.cat([least[queries], distances], 1).topk(count, largest=False)
        found[queries] = torch.cat([found[queries], candidates[nearest]], 1).gather(1, kept)
    return found


def _kmeans(points: Tensor, count: int) -> Tensor:
    """Lloyd's iteration on the first of the shuffled points."""
    sample, centres = points[: KMEANS_ROWS_PER_CELL * count], points[:count].clone()
    for _ in range(KMEANS_ITERATIONS):
        # Not index_add, whose sums on a GPU do not repeat exactly.
        for cell, members in enumerate(_by_cell(_search(sample, centres, 1)[1], count)):
            if len(members):
                centres[cell] = sample[members].mean(0)
    return centres


def _by_cell(cells: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each of `count` cells, the rows of `cells` that name it."""
    flat = cells.flatten().int()
    rows = flat.argsort(stable=True).div_(cells.shape[1], rounding_mode="floor")
    return rows.split(flat.bincount(minlength=count).tolist())
