"""A finished run's model beside its data, with as many rows as a report has time for."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pretrain.config.compose import from_yaml
from pretrain.config.run import IN_MEMORY, RunConfig
from pretrain.data.backbones.features import extracting
from pretrain.data.corpus import Inherited
from pretrain.data.dataset import Dataset, Split
from pretrain.data.kinds import Inputs
from pretrain.data.load import load_corpus
from pretrain.data.rows import CPU
from pretrain.errors import UserError
from pretrain.inference.reader import open_run
from pretrain.inference.saved_run import SavedRun
from pretrain.nets.stack import Stack
from pretrain.seeding import seeded
from pretrain.storage.run_folder import CONFIG
from pretrain.studies.run_warnings import codes_of

# The multiply-adds of one pass of the sample through the stack, and the values that it may hold.
WORK, VALUES = 8e9, 2**24
MIN_ROWS, MAX_ROWS = 20, 2000


@dataclass
class Subject:
    config: RunConfig
    run: SavedRun
    data: Dataset

    @property
    def inputs(self) -> Inputs:
        return self.run.preprocessing

    @property
    def stack(self) -> Stack:
        return self.run.pretrained.stack

    @property
    def finetuned(self) -> bool:
        """Whether the final stack is another than `stack`, which is then the pretrained one."""
        return bool(self.config.pretraining_stages) and self.config.supervised_stage == "finetune"

    @property
    def moment(self) -> str:
        """When `stack` was as it is."""
        pretrained = self.config.pretraining_stages or self.config.init
        joint = self.config.supervised_stage == "joint"
        return "after pretraining" if pretrained and not joint else "after training"

    @contextmanager
    def examined(self, purpose: str) -> Iterator[None]:
        """Without gradients, with a random stream of its own and no more threads than the run."""
        assert self.config.threads != "auto"
        threads = torch.get_num_threads()
        torch.set_num_threads(min(threads, self.config.threads))
        try:
            with torch.no_grad(), seeded(self.config.seed, "report", purpose):
                yield
        finally:
            torch.set_num_threads(threads)

    @cached_property
    def limit(self) -> int:
        """How many rows a figure may send through the stack."""
        shapes = [self.stack.in_shape, *(block.out_shape for block in self.stack)]
        affordable = WORK / max(1, self.stack.multiply_adds)
        return max(MIN_ROWS, int(min(MAX_ROWS, affordable, VALUES / sum(map(math.prod, shapes)))))

    @cached_property
    def sample(self) -> Split:
        """Rows that training never saw, if there are any, and with labels if any have them."""
        splits = (self.data.scored, self.data.test, self.data.train)
        split = next(split for split in splits if len(split.rows))
        order = torch.randperm(len(split.rows), generator=torch.Generator().manual_seed(0))
        return split.select(order[: self.limit])

    @property
    def split(self) -> str:
        return self.config.score_on if len(self.data.test.rows) else "training"

    @property
    def described(self) -> str:
        return f"{len(self.x):,} {self.split} rows"

    @property
    def row_numbers(self) -> np.ndarray | None:
        """The numbers by which the user finds the sample's rows."""
        ids, numbers = self.sample.ids, self.data.row_numbers
        return None if ids is None or numbers is None else numbers[ids]

    @cached_property
    def x(self) -> Tensor:
        return self.sample.rows.tensor()

    @cached_property
    def codes(self) -> list[Tensor]:
        return codes_of(self.stack, self.x)

    @cached_property
    def final_codes(self) -> list[Tensor]:
        return codes_of(self.run.final_stack, self.x) if self.finetuned else self.codes

    @cached_property
    def predictions(self) -> np.ndarray:
        """The final network's, for the sample: class probabilities or values."""
        assert self.run.task and self.run.network
        return self.run.task.predictions(self.sample.rows.map(self.run.network).tensor())


def open_subject(folder: Path, data: Dataset | None, imports: Sequence[str]) -> Subject:
    run = open_run(folder, imports)
    # Only the caller can vouch for a module; the folder's own list counts for nothing.
    config = RunConfig.parse(from_yaml(folder / CONFIG) | {"imports": list(imports)})
    if data is None:
        with extracting(download=False):
            data = _read_again(config, run)
    return Subject(config, run, data.to(CPU))


def _read_again(config: RunConfig, run: SavedRun) -> Dataset:
    """The run's data, if it is on this machine and unchanged. A folder never starts a download."""
    if config.data.name == IN_MEMORY and not config.data.path:
        raise UserError("its data was given in Python")
    # The rows that an earlier run trained on were kept out of this one's test rows.
    seen = np.empty(0, np.int64)
    if config.init:
        seen = open_run(config.init, config.imports).reference["fingerprints"].numpy()
    corpus = load_corpus(config.data, inherited=Inherited(run.preprocessing, seen), download=False)
    if not run.record.folds:
        data = corpus.holdout(tuning=config.score_on == "validation")
        if _is_unchanged(data, run, config):
            return data
    data = corpus.whole()
    if (run.record.folds or not run.record.scores) and _is_unchanged(data, run, config):
        return data
    raise UserError(f"{corpus.name} has changed since this run")


def _is_unchanged(data: Dataset, run: SavedRun, config: RunConfig) -> bool:
    # Release 0.2.0 saved no fingerprints of a named set.
    saved = run.reference["fingerprints"].numpy()
    same = (
        data.classes == run.classes
        and data.preprocessing.shape == run.preprocessing.shape
        and (not len(saved) or np.array_equal(data.fingerprints, saved))
    )
    scores = run.record.test or run.record.validation
    if not (same and run.task and scores and len(data.test.rows)):
        return same
    # The fingerprints leave out the labels, but the score of a constant answer depends on them.
    seen, targets = data.labelled(config.labels, config.seed).targets, data.scored.targets.numpy()
    return len(targets) == scores["rows"] and all(
        math.isclose(value, scores[name])
        for name, value in run.task.constant_scores(seen, targets).items()
    )
