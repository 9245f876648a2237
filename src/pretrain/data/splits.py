"""Which rows are held out, and which of the rest show their labels."""

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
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


def join_units(*keys: np.ndarray) -> np.ndarray:
    """A number for each row, shared by rows that are linked through an equal value of any key."""
    rows = len(keys[0])
    firsts = [np.unique(key, return_index=True, return_inverse=True) for key in keys]
    links = np.concatenate([first[inverse] for _, first, inverse in firsts])
    graph = coo_array(
        (np.ones(len(links), bool), (np.tile(np.arange(rows), len(keys)), links)), (rows, rows)
    )
    return connected_components(graph, directed=False)[1]


def choose_test(
    units: np.ndarray, strata: np.ndarray, barred: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Whether each row is a test row: whole units, holding about `share` of each stratum.

    Rows of stratum NaN count for nothing. A unit with a `barred` row stays in training, and so
    does one unit of every stratum.
    """
    rank = np.random.default_rng(seed).permutation(units.max() + 1)[units]
    rows = pd.DataFrame({"rank": rank, "stratum": strata}).dropna()
    staying = np.union1d(rows.groupby("stratum")["rank"].max(), rank[barred])
    found = rows.groupby("rank")["stratum"].agg(["first", "size"])
    totals = found.groupby("first")["size"].transform("sum")
    free = found[~found.index.isin(staying)]
    due = (free.groupby("first")["size"].cumsum() - free["size"] / 2) / totals[free.index]
    sizes = free["size"][due.sort_values(kind="stable").index]
    count = max(1, int((sizes.cumsum() - sizes / 2 <= share * len(rows)).sum()))
    return np.isin(rank, sizes.index[:count])


def latest(times: np.ndarray, share: float) -> np.ndarray:
    """Whether each row is among the latest `share`; rows of one moment stay together."""
    moments, counts = np.unique(times, return_counts=True)
    before = np.cumsum(counts) - counts
    start = 1 + np.abs(before[1:] - (1 - share) * len(times)).argmin() if len(moments) > 1 else 0
    return times >= moments[start]
