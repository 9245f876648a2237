"""The gain of an arm over its control, with an interval for both sources of chance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05


class Gain(NamedTuple):
    value: float
    # None with a single seed, from which the spread over seeds cannot be known.
    low: float | None = None
    high: float | None = None
    p: float = 1.0
    # The part of the interval's width that more seeds could remove.
    seed_share: float | None = None


def seed_scores(row_losses: np.ndarray, root: bool) -> np.ndarray:
    """Each seed's mean loss, or with `root` its root, from losses of shape (seeds, rows)."""
    means = row_losses.mean(1)
    return np.sqrt(means) if root else means


def paired_gain(
    control: np.ndarray,
    arm: np.ndarray,
    root: bool = False,
    units: np.ndarray | None = None,
    cross_validated: bool = False,
) -> Gain:
    """From each scored row's loss under each seed, as (seeds, rows).

    The variance of the mean paired difference over seeds is added to that over rows, with
    Satterthwaite's degrees of freedom. A row's share in an RMSE comes from the delta method.
    Rows with the same number in `units` are not independent, and count as one cluster.
    """
    by_seed = seed_scores(control, root) - seed_scores(arm, root)
    gain = float(by_seed.mean())
    shares = np.stack([_influence(control, root), _influence(arm, root)])
    differences = shares[0] - shares[1]
    differences -= differences.mean(1, keepdims=True)
    if units is not None:
        shares, differences = _by_cluster(shares, units), _by_cluster(differences, units)
    seeds, rows = differences.shape
    if min(seeds, rows) < 2:
        return Gain(gain)

    least = _least_variance(shares, root)
    seen = differences.mean(0).var(ddof=1) / rows
    variances = np.array([by_seed.var(ddof=1) / seeds, max(seen, least)])
    inflation = _fold_inflation(control.shape[1]) if cross_validated else 1
    error = np.sqrt(inflation * variances.sum())
    freedom = variances.sum() ** 2 / (variances**2 / [seeds - 1, rows - 1]).sum()
    margin = _quantile(freedom) * error
    p = float(2 * special.stdtr(freedom, -abs(gain) / error))

    # Endless seeds would remove the seeds' variance, and their noise within each row's mean.
    noise = differences.var(0, ddof=1).mean() / (seeds * rows)
    narrowest = _quantile(rows - 1) * np.sqrt(inflation * max(seen - noise, least))
    seed_share = max(0.0, float(1 - narrowest / margin))
    return Gain(gain, float(gain - margin), float(gain + margin), p, seed_share)


def seed_margin(sd: float, seeds: int) -> float:
    """Half the width of Student's 95% interval for a mean over seeds."""
    return _quantile(seeds - 1) * sd / seeds**0.5


def _fold_inflation(labels: int) -> float:
    """A factor for the variance under cross-validation, found by simulation.

    The folds' models share most of their training rows, so their errors are not independent; and
    the fewer the labels, the more each one sways every model that trains on it.
    """
    return 1 + max(0.25, 36 / labels)


def _quantile(freedom: float) -> float:
    return float(special.stdtrit(freedom, 1 - ALPHA / 2))


def _influence(row_losses: np.ndarray, root: bool) -> np.ndarray:
    if not root:
        return row_losses
    return row_losses / np.maximum(2 * seed_scores(row_losses, root), np.finfo(float).tiny)[:, None]


def _by_cluster(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each cluster's total along the last axis, scaled so that the mean stays the same."""
    order = np.argsort(units, kind="stable")
    starts = np.unique(units[order], return_index=True)[1]
    return np.add.reduceat(values[..., order], starts, -1) * len(starts) / len(units)


def _least_variance(losses: np.ndarray, root: bool) -> float:
    """A floor for the rows' variance, since a sample can miss the rows on which two arms differ.

    By the rule of three, what was not seen in n rows may still happen in 3 of every n. So an
    interval is at least as wide as three typical mistakes, or two standard errors of 1.5 each.
    Weighting losses by their size gives the typical mistake: for the error, one wrong answer.
    An RMSE is ruled by its worst rows, so there it is the largest loss.
    """
    if not losses.any():
        mistake = 100.0
    elif root:
        mistake = losses.max(-1).mean()
    else:
        mistake = (losses**2).sum() / losses.sum()
    return float(1.5 * mistake / losses.shape[-1]) ** 2


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()
