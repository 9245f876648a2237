"""What every contender is asked to train, and how many multiply-adds that needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

SIDE, PIXELS, CLASSES = 28, 784, 10
ADAM_LR, SGD_LR = 1e-3, 0.02
DAE_WIDTHS, DAE_NOISE = [500, 500, 2000, 10], 0.2
HIDDEN, LATENT = 500, 20
MAPS, KERNELS, MID_WEIGHT = 64, [5, 3, 3], 0.2
BATCH_SIZES = {"dae": 256, "vae": 100, "rbm": 100, "swwae": 128}


@dataclass(frozen=True)
class Job:
    """One training on the images in `folder`."""

    family: str
    folder: Path
    images: int
    epochs: int
    device: str
    threads: int

    def scaled(self, share: float) -> "Job":
        """With this share of the steps: whole epochs, over fewer images where they do not fit."""
        epochs = math.ceil(self.epochs * share)
        images = max(3, round(self.images * self.epochs * share / epochs))
        return replace(self, epochs=epochs, images=images)

    @property
    def batch_size(self) -> int:
        return BATCH_SIZES[self.family]

    @property
    def epoch_rows(self) -> int:
        """A joint epoch is a pass over the labelled rows, of which none is held out."""
        return self.images if self.family == "swwae" else pretraining_rows(self.images)

    @property
    def rows(self) -> int:
        return self.epochs * self.epoch_rows

    @property
    def multiply_adds(self) -> int:
        if self.family == "dae":
            sizes = dense_sizes(PIXELS, DAE_WIDTHS)
            return self.rows * 5 * sum(sizes) + self.epoch_rows * sum(sizes[:-1])
        if self.family == "vae":
            return self.rows * backpropagated(
                [PIXELS * HIDDEN, HIDDEN * 2 * LATENT, LATENT * HIDDEN, HIDDEN * PIXELS]
            )
        if self.family == "rbm":
            # Up from the data, down and up the chain, and the gradient's two outer products.
            return self.rows * 5 * PIXELS * HIDDEN
        sizes = conv_sizes(SIDE, [MAPS] * len(KERNELS), KERNELS)
        head = MAPS * (SIDE >> len(KERNELS)) ** 2 * CLASSES
        return self.rows * (backpropagated([*sizes, head]) + backpropagated(sizes + sizes))


class Trained(NamedTuple):
    seconds: float
    steps: int
    # From images in [0, 1], as (rows, pixels), to the same.
    reconstruct: Callable[[np.ndarray], np.ndarray]
    precision: str = "fp32"


@dataclass(frozen=True)
class Study:
    """A comparison on a table of numbers and classes, or on the digits."""

    # The .npz file with the rows.
    data: str
    table: bool
    device: str
    pretraining_epochs: int
    finetune_epochs: int
    seeds: int
    # How many networks are averaged, each with another rate for its blocks.
    candidates: int
    folds: int = 0
    families: Sequence[str] = ("dae", "ae")
    budgets: Sequence[int] = (30, 100, 300)
    pretraining_batch: int = 64
    pretraining_lr: float = 3e-3
    noise: float = 0.3
    finetune_batch: int = 32
    finetune_lr: float = 5e-3
    dropout: float = 0.3
    label_smoothing: float = 0.1
    shift: float = 0.1
    rotate: float = 12
    scale: float = 0.1
    kernel: int = 3

    @property
    def label_orders(self) -> Path:
        """The file with each seed's order of the labelled rows, of which a budget is a prefix."""
        return Path(self.data).with_suffix(".npy")

    @property
    def encoder_rates(self) -> list[float]:
        return [self.finetune_lr / 3**k for k in range(self.candidates)]

    @property
    def widths(self) -> list[int]:
        return [256, 256] if self.table else [32, 64]

    @property
    def input_noise(self) -> float:
        return 0.2 if self.table else 0

    @property
    def test_share(self) -> float:
        return 0.2 if self.table else 1 / 3


def pretraining_rows(rows: int) -> int:
    """What pretrain fits, having held out the others to score on."""
    return rows - min(math.ceil(rows / 10), 500)


def dense_sizes(inputs: int, widths: Sequence[int]) -> list[int]:
    return [below * above for below, above in pairwise([inputs, *widths])]


def conv_sizes(side: int, widths: Sequence[int], kernels: Sequence[int]) -> list[int]:
    """For one grey image, which each block halves."""
    layers = enumerate(zip(dense_sizes(1, widths), kernels, strict=True))
    return [pairs * (kernel * (side >> k)) ** 2 for k, (pairs, kernel) in layers]


def backpropagated(sizes: Sequence[int]) -> int:
    """Each map runs forward and gets a gradient, and all but the first pass one back."""
    return 3 * sum(sizes) - sizes[0]
