"""A data set, split and ready for a network."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pretrain.data.kinds import Preprocessing
from pretrain.data.rows import Rows
from pretrain.data.splits import hold_out, label_order
from pretrain.digests import digest_of
from pretrain.seeding import stream

MAX_VALIDATION_ROWS = 10_000


@dataclass(frozen=True)
class Split:
    rows: Rows
    # Class numbers or values as float64, and NaN for a row without a label.
    targets: Tensor
    # Rows with one number are identical or of one group; None if all are independent.
    units: np.ndarray | None = None

    def select(self, index: Tensor) -> "Split":
        units = None if self.units is None else self.units[index.numpy()]
        return Split(self.rows.select(index), self.targets[index], units)


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    preprocessing: Preprocessing
    # None for regression.
    classes: list[str] | None
    name: str = ""
    # How the files were understood, for the user to check.
    notes: list[str] = field(default_factory=list)
    # Of the training rows, where they are the user's own.
    fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def images(self) -> bool:
        return len(self.preprocessing.shape) == 3

    @property
    def label_count(self) -> int:
        return int((~self.train.targets.isnan()).sum())

    @property
    def scored(self) -> Split:
        """The test rows that have a label to be scored against."""
        return self.test.select((~self.test.targets.isnan()).nonzero()[:, 0])

    @cached_property
    def inputs_digest(self) -> str:
        """A hash of all that pretraining sees: the training rows, and how they are prepared."""
        return digest_of(self.train.rows.digest(), self.preprocessing.model_dump_json())

    @cached_property
    def digest(self) -> str:
        """A hash of the training and test rows, with their labels."""
        targets = (Rows(split.targets).digest() for split in (self.train, self.test))
        return digest_of(self.inputs_digest, self.test.rows.digest(), *targets, self.classes)

    def labelled(self, budget: int | str, seed: int) -> Split:
        """The only training rows whose labels a run may see."""
        order = label_order(self.train.targets, self.classes is not None, stream(seed, "labels"))
        return self.train.select(order[:budget] if isinstance(budget, int) else order)

    def for_tuning(self) -> "Dataset":
        """Without the test rows: some of the training rows stand in for them."""
        rows = len(self.train.rows)
        kept, held = hold_out(rows, min(rows // 5, MAX_VALIDATION_ROWS), stream(0, "validation"))
        return replace(self, train=self.train.select(kept), test=self.train.select(held))

    def to(self, device: torch.device) -> "Dataset":
        """Moved once, however many runs ask."""
        if device == self.train.rows.device:
            return self
        if device not in self._moved:
            train, test = (replace(s, rows=s.rows.to(device)) for s in (self.train, self.test))
            self._moved[device] = replace(self, train=train, test=test)
        return self._moved[device]

    @cached_property
    def _moved(self) -> dict[torch.device, "Dataset"]:
        return {}
