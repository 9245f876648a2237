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
    def __init__(self, job: Job, precision: str, device: torch.device) -> None:
        self.job, self.precision, self.device = job, precision, device
        self.trained = nn.ModuleList(module for module, _ in job.rates)
        self.optimiser = Optimiser(job.rates, job.settings, device)
        self.matrices = weights(self.trained)
        # Each loss term, summed over the steps since `means` was called.
        self.totals: dict[str, Tensor] = {}
        self.count = 0

    def __call__(self, batches: Sequence[Batch], rate_share: float) -> None:
        self.optimiser.set_rates(rate_share)
        self.count += 1
        self._advance(batches)

    def _advance(self, batches: Sequence[Batch]) -> None:
        with autocast(self.precision, self.device):
            terms = self.job.loss(batches) | penalties(self.matrices, self.job.settings)
        functools.reduce(torch.add, terms.values()).backward()
        with torch.no_grad():
            self.optimiser.step()
            self.job.constrain()
            for name, term in terms.items():
                if name not in self.totals:
                    self.totals[name] = torch.zeros_like(term)
                self.totals[name].add_(term)

    def means(self) -> dict[str, float]:
        totals = list(self.totals.values())
        means = [total / self.count for total in torch.stack(totals).tolist()]
        torch._foreach_zero_(totals)
        self.count = 0
        return dict(zip(self.totals, means, strict=True))


class ReplayedStep(Step):
    """Small networks leave a GPU waiting for launches; a CUDA graph launches a step at once."""

    def __init__(self, job: Job, precision: str, device: torch.device) -> None:
        super().__init__(job, precision, device)
        self.eager_left = EAGER_STEPS
        self.graph = torch.cuda.CUDAGraph()
        # The graph reads its batches from these.
        self.slots: list[Batch] = []

    def _advance(self, batches: Sequence[Batch]) -> None:
        if self.eager_left:
            self.eager_left -= 1
            super()._advance(batches)
            return
        if not self.slots:
            self._record(batches)
        for slot, batch in zip(self.slots, batches, strict=True):
            slot.x.copy_(batch.x)
            slot.index.copy_(batch.index)
        self.graph.replay()

    def _record(self, batches: Sequence[Batch]) -> None:
        self.slots = [replace(b, x=b.x.clone(), index=b.index.clone()) for b in batches]
        for generator in self.job.streams.values():
            self.graph.register_generator_state(generator)
        with torch.cuda.graph(self.graph, stream=side_stream(self.device)):
            super()._advance(self.slots)


def build_step(job: Job, config: RunConfig, precision: str, steps: int) -> Step:
    device = torch.device(config.device)
    wanted = job.replayable and steps >= MIN_REPLAYED_STEPS and config.graphs is not False
    return (ReplayedStep if wanted and device.type == "cuda" else Step)(job, precision, device)
