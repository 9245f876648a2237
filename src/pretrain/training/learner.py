"""What fine-tuning works on: a run's networks, and the labelled rows that they are fitted to."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from pretrain.data.dataset import Dataset, Split
from pretrain.training.job import Callback
from pretrain.training.model import StackedModel, StageRecord
from pretrain.training.network import Network
from pretrain.training.plan import Plan
from pretrain.training.store import StageStore
from pretrain.training.tasks import Task

# The shortcut's rate, as a multiple of the head's. It has few inputs, so it would learn too slowly.
SHORTCUT_RATE = 4
MAX_MEASURED_ROWS = 4000


@dataclass
class Learner:
    """One network for each candidate, all of which are fitted to the same rows."""

    plan: Plan
    data: Dataset
    task: Task
    fitted: Split
    # The rows that early stopping validates on.
    stopping: Split
    # How many rows an epoch has. A side model takes as many steps as the model that it stands for.
    epoch_rows: int
    # Copies of the pretrained model, and each one's stack under a head.
    models: list[StackedModel]
    networks: list[Network]
    callback: Callback
    store: StageStore
    # Identifies the learner's checkpoints.
    key: str
    # The first network's supervised stages.
    records: list[StageRecord] = field(default_factory=list)

    def noise_spreads(self) -> list[Tensor | None]:
        """For each network, the deviation of the noise on each input; None for no noise."""
        members, device = self.plan.finetune.members, self.fitted.rows.device
        irrelevance = torch.zeros((), device=device)
        if any(member.selective_noise for member in members):
            irrelevance = self._irrelevance()
        return [
            member.input_noise + member.selective_noise * irrelevance
            if member.input_noise or member.selective_noise
            else None
            for member in members
        ]

    def _irrelevance(self) -> Tensor:
        """Each input's deviation, divided by 1 + n·r²/2 for its correlation r with the n labels.

        n·r² is about 1 for an unrelated input, and grows with the evidence of a relation. Noise of
        this size acts as a ridge penalty that spares the inputs for which there is evidence.
        """
        sample = self.fitted.select(torch.arange(min(len(self.fitted.rows), MAX_MEASURED_ROWS)))
        rows = sample.rows.tensor()
        x, y = rows.flatten(1), self.task.target_matrix(sample.targets).to(rows.device)
        x, y = x - x.mean(0), y - y.mean(0)
        x_variance, y_variance = x.square().mean(0), y.square().mean(0)
        r_squared = (x.T @ y / len(x)).square() / (x_variance[:, None] * y_variance + 1e-12)
        evidence = len(self.fitted.rows) * r_squared.mean(1)
        return (x_variance.sqrt() / (1 + evidence / 2)).view(rows.shape[1:])


def member_stream(purpose: str, member: int) -> str:
    """The name of a member's own random stream."""
    return f"{purpose} {member}" if member else purpose


def add_noise(x: Tensor, spread: Tensor | None, generator: torch.Generator | None) -> Tensor:
    """`x` with Gaussian noise of deviation `spread`, which broadcasts over it."""
    if spread is None:
        return x
    return x.addcmul(torch.randn(x.shape, generator=generator, device=x.device), spread)
