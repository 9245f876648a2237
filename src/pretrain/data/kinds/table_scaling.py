"""Scaling a table's numbers in a way that outliers and heavy tails cannot upset."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

# Values up to about this many spreads from the median pass unchanged; further ones are drawn in.
TAIL = 3
NORMAL_IQR = 1.349


def fit_scaling(x: np.ndarray) -> dict[str, Any]:
    """The statistics that `TableInputs` saves, from (rows, columns) with NaN for a gap."""
    low, median, high = _quartiles(x)
    scale = (high - low) / NORMAL_IQR
    # A column that is mostly one value has no spread between its quartiles.
    flat = high <= low
    deviation = pd.DataFrame(x[:, flat]).std(ddof=0).fillna(0).to_numpy()
    scale[flat] = np.where(deviation > 0, deviation, 1)
    squashed = squash(*map(torch.from_numpy, (x, median, scale))).numpy()
    mean, spread = squashed.mean(0), squashed.std(0)
    spread = np.where(spread > 1e-6, spread, 1)
    lowest, highest = (squashed.min(0) - mean) / spread, (squashed.max(0) - mean) / spread
    return {
        "median": median.tolist(),
        "scale": scale.tolist(),
        "mean": mean.tolist(),
        "spread": spread.tolist(),
        "bounds": (float(lowest.min(initial=-1)), float(highest.max(initial=1))),
    }


def _quartiles(x: np.ndarray) -> np.ndarray:
    """What `np.nanquantile` gives, which takes one column at a time; 0 for an empty column."""
    # Columns sort faster when each lies in one piece.
    ordered = x.copy(order="F")
    ordered.sort(axis=0)
    last = np.maximum((~np.isnan(x)).sum(0) - 1, 0)
    positions = np.array([[0.25], [0.5], [0.75]]) * last
    below = np.take_along_axis(ordered, np.floor(positions).astype(int), axis=0)
    above = np.take_along_axis(ordered, np.ceil(positions).astype(int), axis=0)
    share, step = positions % 1, above - below
    return np.nan_to_num(np.where(share < 0.5, below + step * share, above - step * (1 - share)))


def squash(x: Tensor, median: Tensor, scale: Tensor) -> Tensor:
    """3·asinh((x − median) / (3·scale)), and 0 for a gap."""
    # asinh in fp32, which is all that ONNX runtimes offer.
    distance = ((x - median) / (TAIL * scale)).clamp(-1e30, 1e30).float()
    return torch.where(x.isfinite(), TAIL * distance.asinh(), 0)


def unsquash(u: Tensor, median: Tensor, scale: Tensor) -> Tensor:
    return u.div(TAIL).sinh() * TAIL * scale + median
