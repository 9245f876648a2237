"""A data set, split and ready for a network."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pretrain.data.kinds import Inputs
from pretrain.data.rows import Rows
from pretrain.data.splits import hold_out, label_order
from pretrain.digests import digest_of
from pretrain.seeding import stream

MAX_VALIDATION_ROWS = 10_000
# Fields of `Inputs` that say how files are read, and have no effect on rows that have been read.
READING_FIELDS = {"identifiers", "constants", "white", "eight_bit"}


@dataclass(frozen=True)
class Split:
    """Some rows and their targets."""

    rows: Rows
    # Class numbers or values as float64, and NaN for a row without a label.
    targets: Tensor
    # Rows with the same number are identical or belong to one group; None if all are independent.
    units: np.ndarray | None = None
    # Each row's position in its corpus; None for rows that did not come from one.
    ids: np.ndarray | None = None

    def select(self, index: Tensor) -> "Split":
        positions = index.cpu().numpy()
        units = None if self.units is None else self.units[positions]
        ids = None if self.ids is None else self.ids[positions]
        return Split(self.rows.select(index), self.targets[index], units, ids)


class SharedPool:
    """Unlabelled rows that many folds pretrain on. They are hashed, and moved to a device, once."""

    def __init__(self, rows: Rows, ids: np.ndarray) -> None:
        self.rows, self.ids = rows, ids
        self._moved: dict[torch.device, SharedPool] = {}

    @cached_property
    def digest(self) -> str:
        return self.rows.digest()

    def to(self, device: torch.device) -> "SharedPool":
        if device not in self._moved:
            self._moved[device] = SharedPool(self.rows.to(device), self.ids)
        return self._moved[device]


@dataclass(frozen=True)
class Dataset:
    """Training rows, test rows, and the preprocessing that was fitted without the test rows."""

    train: Split
    test: Split
    preprocessing: Inputs
    # None for regression.
    classes: list[str] | None
    name: str = ""
    # How the files were understood, for the user to check.
    notes: list[str] = field(default_factory=list)
    # Of the rows in `train` and `pool`, so that a run that starts from this one never scores them.
    fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # What may be wrong with the data, where only the user can tell.
    warnings: list[str] = field(default_factory=list)
    # Set where folds share their unlabelled rows; `train` then holds labelled rows only.
    shared_pool: SharedPool | None = None
    # By position in the corpus, the number under which the user finds a row in its own file.
    row_numbers: np.ndarray | None = None

    @property
    def pool(self) -> Rows:
        """The rows that preprocessing, pretraining and self-training learn from, without labels."""
        return self.shared_pool.rows if self.shared_pool else self.train.rows

    @property
    def label_count(self) -> int:
        return int((~self.train.targets.isnan()).sum())

    @property
    def scored(self) -> Split:
        """The test rows that have a label to be scored against."""
        return self.test.select((~self.test.targets.isnan()).nonzero()[:, 0])

    @cached_property
    def inputs_digest(self) -> str:
        """A hash of all that pretraining sees: the pool, and how it is prepared."""
        rows = self.shared_pool.digest if self.shared_pool else self.train.rows.digest()
        return digest_of(rows, _describe(self.preprocessing))

    @cached_property
    def digest(self) -> str:
        """A hash of the pool and of the training and test rows, with their labels."""
        parts = [self.inputs_digest, self.test.rows.digest()]
        parts += [Rows(split.targets).digest() for split in (self.train, self.test)]
        if self.shared_pool:
            parts.append(self.train.rows.digest())
        return digest_of(*parts, self.classes)

    def labelled(self, budget: int | str, seed: int) -> Split:
        """The only training rows whose labels a run may see."""
        order = label_order(self.train.targets, self.classes is not None, stream(seed, "labels"))
        return self.train.select(order[:budget] if isinstance(budget, int) else order)

    def for_tuning(self) -> "Dataset":
        """Without the test rows: a random fifth of the training rows stands in for them."""
        rows = len(self.train.rows)
        kept, held = hold_out(rows, min(rows // 5, MAX_VALIDATION_ROWS), stream(0, "validation"))
        return replace(self, train=self.train.select(kept), test=self.train.select(held))

    def to(self, device: torch.device) -> "Dataset":
        """The same data on `device`. It is moved once, however many runs ask."""
        if device == self.train.rows.device:
            return self
        if device not in self._moved:
            train, test = (replace(s, rows=s.rows.to(device)) for s in (self.train, self.test))
            pool = self.shared_pool.to(device) if self.shared_pool else None
            self._moved[device] = replace(self, train=train, test=test, shared_pool=pool)
        return self._moved[device]

    @cached_property
    def _moved(self) -> dict[torch.device, "Dataset"]:
        return {}


def _describe(inputs: Inputs) -> str:
    """What decides how rows are prepared, in the form that the digests of saved runs hash.

    Optional fields that are not in use are left out, so that adding one changes no digest.
    """
    unused = {
        name
        for name, info in type(inputs).model_fields.items()
        if not info.is_required() and repr(getattr(inputs, name)) in ("[]", "{}", "False", "None")
    }
    text = inputs.model_dump_json(exclude=unused | READING_FIELDS)
    return text.replace('{"kind":"image",', '{"kind":"images",')
