"""One training step: taken eagerly or, on a GPU, recorded once and then replayed."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from pretrain.config.run import RunConfig
from pretrain.families.base import Batch
from pretrain.training.hardware import autocast, side_stream
from pretrain.training.job import Job
from pretrain.training.optimiser import Optimiser, penalties, weights

# Libraries allocate and choose their kernels in the first steps, which a recording cannot do.
EAGER_STEPS = 2
# Recording costs about as much as ten eager steps.
MIN_REPLAYED_STEPS = 30


class Step:
    """Computes the job's loss on a batch of each feed, and updates the weights."""

    def __init__(self, job: Job, precision: str, device: torch.device) -> None:
        self.job, self.precision, self.device = job, precision, device
        self.trained = nn.ModuleList(dict.fromkeys(rate.module for rate in job.rates))
        self.optimiser = Optimiser(job.rates, job.settings, device)
        self.matrices = weights(self.trained)
        # Each loss term, summed over the steps since `means` was called.
        self.totals: dict[str, Tensor] = {}

    def __call__(self, batches: Sequence[Batch]) -> None:
        with autocast(self.precision, self.device):
            terms = self.job.loss(*batches) | penalties(self.matrices, self.job.settings)
        loss = functools.reduce(torch.add, terms.values())
        (loss.sum() if loss.dim() else loss).backward()
        with torch.no_grad():
            self.optimiser.step()
            self.job.constrain()
            for name, term in terms.items():
                if name not in self.totals:
                    self.totals[name] = torch.zeros_like(term, dtype=torch.float32)
                self.totals[name].add_(term)

    def means(self, steps: int) -> list[dict[str, float]]:
        """For each replicate, the mean of each term over the `steps` since the last call."""
        totals = torch.stack([total.flatten() for total in self.totals.values()], 1)
        means = (totals / steps).tolist()
        for total in self.totals.values():
            total.zero_()
        return [dict(zip(self.totals, values, strict=True)) for values in means]


class ReplayedStep(Step):
    """Small networks leave a GPU waiting for launches; a CUDA graph launches a step at once."""

    def __init__(self, job: Job, precision: str, device: torch.device) -> None:
        super().__init__(job, precision, device)
        self.eager_left = EAGER_STEPS
        self.graph = torch.cuda.CUDAGraph()
        # The graph reads its batches from these.
        self.slots: list[Batch] = []

    def __call__(self, batches: Sequence[Batch]) -> None:
        if self.eager_left:
            self.eager_left -= 1
            super().__call__(batches)
            return
        if not self.slots:
            self._record(batches)
        for slot, batch in zip(self.slots, batches, strict=True):
            slot.x.copy_(batch.x)
            slot.index.copy_(batch.index)
        self.graph.replay()

    def _record(self, batches: Sequence[Batch]) -> None:
        self.slots = [replace(b, x=b.x.clone(), index=b.index.clone()) for b in batches]
        with torch.cuda.graph(self.graph, stream=side_stream(self.device)):
            super().__call__(self.slots)


def build_step(job: Job, config: RunConfig, precision: str, steps: int) -> Step:
    device = torch.device(config.device)
    wanted = job.replayable and steps >= MIN_REPLAYED_STEPS and config.graphs is not False
    return (ReplayedStep if wanted and device.type == "cuda" else Step)(job, precision, device)
