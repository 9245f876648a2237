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
from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset, Split
from pretrain.data.rows import CPU, Rows
from pretrain.errors import UserError
from pretrain.inference.reader import SavedRun, open_run
from pretrain.nets.stack import Stack
from pretrain.seeding import seeded
from pretrain.studies.start import start

# The multiply-adds of one pass of the sample through the stack, and the values that it may hold.
WORK, VALUES = 8e9, 2**24
MIN_ROWS, MAX_ROWS = 20, 2000


@dataclass
class Subject:
    folder: Path
    config: RunConfig
    run: SavedRun
    data: Dataset

    @property
    def stack(self) -> Stack:
        return self.run.pretrained.stack

    @property
    def finetuned(self) -> bool:
        """Whether the final stack is another than `stack`, which is then the pretrained one."""
        return bool(self.config.pretraining_stages) and self.config.supervised_stage == "finetune"

    @property
    def moment(self) -> str:
        return "after pretraining" if self.finetuned else "after training"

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
        work, values = 0, math.prod(self.stack.in_shape)
        for block in self.stack:
            positions = math.prod(block.in_shape[1:]) if len(block.out_shape) == 3 else 1
            work += positions * sum(p.numel() for p in block.parameters())
            values += math.prod(block.out_shape)
        return max(MIN_ROWS, int(min(MAX_ROWS, WORK / work, VALUES / values)))

    @cached_property
    def sample(self) -> Split:
        """Rows that training never saw, if there are any, and with labels if any have them."""
        splits = (self.data.scored, self.data.test, self.data.train)
        return drawn(next(split for split in splits if len(split.rows)), self.limit)

    @property
    def split(self) -> str:
        return self.config.score_on if len(self.data.test.rows) else "training"

    @property
    def described(self) -> str:
        return f"{len(self.x):,} {self.split} rows"

    @cached_property
    def x(self) -> Tensor:
        return self.sample.rows.tensor()

    @cached_property
    def codes(self) -> list[Tensor]:
        return codes_of(self.stack, self.x)

    @cached_property
    def final_codes(self) -> list[Tensor]:
        network = self.run.network
        return codes_of(network.stack, self.x) if network and self.finetuned else self.codes

    @property
    def answers(self) -> Tensor:
        assert self.run.task and self.run.network
        return self.run.task.decode(self.run.network.head(self.final_codes[-1].flatten(1)))


def codes_of(stack: Stack, x: Tensor) -> list[Tensor]:
    codes = [x]
    for block in stack:
        codes.append(Rows(codes[-1]).map(block).tensor())
    return codes[1:]


def drawn(split: Split, count: int) -> Split:
    return split.select(shuffled(len(split.rows))[:count])


def shuffled(count: int) -> Tensor:
    """The same order in every report."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))


def open_subject(folder: Path, data: Dataset | None, imports: Sequence[str]) -> Subject:
    run = open_run(folder, imports)
    # Only the caller can vouch for a module; the folder's own list counts for nothing.
    config = RunConfig.parse(from_yaml(folder / "config.yaml") | {"imports": list(imports)})
    if data is None:
        data = start(config)[1]
        if not _is_unchanged(data, run, config):
            raise UserError(f"{data.name} has changed since this run")
    return Subject(folder, config, run, data.to(CPU))


def _is_unchanged(data: Dataset, run: SavedRun, config: RunConfig) -> bool:
    same = (
        data.classes == run.classes
        and data.preprocessing.shape == run.preprocessing.shape
        and np.array_equal(data.fingerprints, run.reference["fingerprints"].numpy())
    )
    scores = run.result.get(config.score_on)
    if not (same and run.task and scores):
        return same
    # The fingerprints leave out the labels, but the score of a constant answer depends on them.
    seen, targets = data.labelled(config.labels, config.seed).targets, data.scored.targets.numpy()
    return len(targets) == scores["rows"] and all(
        math.isclose(value, scores[name])
        for name, value in run.task.constant_scores(seen, targets).items()
    )
