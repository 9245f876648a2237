"""The gain of an arm over its control, with an interval for both sources of chance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05
# The folds' models share most of their training rows, so their errors are not independent.
CROSS_VALIDATION_VARIANCE = 1.25


class Gain(NamedTuple):
    value: float
    # None with a single seed, from which the spread over seeds cannot be known.
    low: float | None = None
    high: float | None = None
    p: float = 1.0
    # The part of the variance that more seeds would remove. The rest is the scored rows'.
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
    shares = np.stack([_influence(control, root), _influence(arm, root)])
    by_row = (shares[0] - shares[1]).mean(0)
    if units is not None:
        totals = np.bincount(np.unique(units, return_inverse=True)[1], by_row - by_row.mean())
        by_row = totals * len(totals) / len(by_row)
    gain = float(by_seed.mean())
    if min(len(by_seed), len(by_row)) < 2:
        return Gain(gain)
    counts = np.array([len(by_seed), len(by_row)])
    variances = np.array([by_seed.var(ddof=1), by_row.var(ddof=1)]) / counts
    mistake = (shares**2).sum() / shares.sum() if shares.any() else 100.0
    variances[1] = max(variances[1], (1.5 * mistake / len(by_row)) ** 2)
    if cross_validated:
        variances *= CROSS_VALIDATION_VARIANCE
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    error = np.sqrt(variances.sum())
    margin = float(special.stdtrit(freedom, 1 - ALPHA / 2) * error)
    p = float(2 * special.stdtr(freedom, -abs(gain) / error))
    return Gain(gain, gain - margin, gain + margin, p, float(variances[0] / variances.sum()))


def _influence(row_losses: np.ndarray, root: bool) -> np.ndarray:
    if not root:
        return row_losses
    return row_losses / np.maximum(2 * seed_scores(row_losses, root), np.finfo(float).tiny)[:, None]


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()
