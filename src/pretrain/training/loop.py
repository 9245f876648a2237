"""The one minibatch loop. Every stage of every family trains here."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pretrain.config import RunConfig, StageConfig, StageName
from pretrain.data.batches import batch_indices, steps_per_epoch
from pretrain.errors import RunFailed
from pretrain.families.base import Terms
from pretrain.seeding import seeded, stream
from pretrain.training.hardware import autocast
from pretrain.training.optimisers import build_optimiser, penalties, rate_share, weights

# Reading a loss makes the host wait for the device, so it happens only this often.
STEPS_PER_CHECK = 25


class Place(NamedTuple):
    """Where in a run some training happens."""

    stage: StageName
    block: int | None = None

    def __str__(self) -> str:
        return f"{self.stage}, block {self.block}" if self.block else self.stage

    @property
    def key(self) -> str:
        return f"{self.stage}_{self.block}" if self.block else self.stage

    @property
    def section(self) -> str:
        """Its settings and random streams: `joint` shares those of `finetune`, its control."""
        return "finetune" if self.stage == "joint" else self.stage


class Monitor:
    """Hears how training goes. This one tells nobody."""

    def begin(self, place: Place, steps: int) -> None:
        pass

    def record(self, place: Place, step: int, values: dict[str, float]) -> None:
        pass


@dataclass(frozen=True)
class Job:
    place: Place
    settings: StageConfig
    # What trains, each with its learning rate. Everything else stays in evaluation mode.
    rates: list[tuple[nn.Module, float]]
    rows: int
    # From a batch's row indices and the share of the steps that are done.
    loss: Callable[[Tensor, float], Terms]
    # For early stopping: a loss on rows that training does not see.
    validate: Callable[[], float]
    constrain: Callable[[], None] = lambda: None


def count_steps(settings: StageConfig, rows: int) -> int:
    assert settings.epochs != "auto"
    return math.ceil(settings.epochs * steps_per_epoch(rows, settings.batch_size))


def train(job: Job, config: RunConfig, monitor: Monitor) -> list[dict[str, float]]:
    """Run the job, and return its curve: the mean of each loss term between checks.

    If it diverges, the modules get their last finite weights back before `RunFailed` is raised.
    """
    settings, place = job.settings, job.place
    trained = nn.ModuleList(module for module, _ in job.rates)
    optimiser = build_optimiser(job.rates, settings)
    matrices = weights(trained)
    epoch_steps = steps_per_epoch(job.rows, settings.batch_size)
    steps = count_steps(settings, job.rows)
    order = stream(config.seed, place.section, place.block, "order")
    batches = batch_indices(job.rows, settings.batch_size, order, torch.device(config.device))
    stopper = EarlyStopping(settings.patience, trained) if settings.patience else None
    last_good = _snapshot(trained)
    recent: list[Terms] = []
    curve = []

    monitor.begin(place, steps)
    trained.train()
    for step, index in zip(range(1, steps + 1), batches, strict=False):
        progress = (step - 0.5) / steps
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * rate_share(settings.schedule, progress)
        with autocast(config):
            terms = job.loss(index, progress) | penalties(matrices, settings)
        optimiser.zero_grad()
        functools.reduce(torch.add, terms.values()).backward()
        optimiser.step()
        with torch.no_grad():
            job.constrain()
        recent.append({name: term.detach() for name, term in terms.items()})
        validates = stopper and (step % epoch_steps == 0 or step == steps)
        if step % STEPS_PER_CHECK and step < steps and not validates:
            continue

        values = {name: torch.stack([t[name] for t in recent]).mean().item() for name in terms}
        recent.clear()
        if not (all(map(math.isfinite, values.values())) and _finite(trained)):
            trained.load_state_dict(last_good)
            raise RunFailed(
                f"training diverged in {place}, by epoch {math.ceil(step / epoch_steps)}; "
                f"lower {place.section}.lr"
            )
        last_good = _snapshot(trained)
        if stopper and validates:
            trained.eval()
            # The same noise at every validation, so that only the weights differ.
            with torch.no_grad(), seeded(config.seed, *place, "validation"):
                values["validation"] = job.validate()
            trained.train()
            stopper.update(values["validation"])
        monitor.record(place, step, values)
        curve.append({"step": step, **values})
        if stopper and stopper.waited >= stopper.patience:
            break
    if stopper:
        trained.load_state_dict(stopper.best_state)
    trained.eval().zero_grad()
    return curve


class EarlyStopping:
    """Keeps the weights with the lowest validation loss, and counts the epochs since."""

    def __init__(self, patience: int, module: nn.Module) -> None:
        self.patience, self.module = patience, module
        self.best_loss, self.best_state, self.waited = math.inf, _snapshot(module), 0

    def update(self, loss: float) -> None:
        self.waited += 1
        if loss < self.best_loss:
            self.best_loss, self.best_state, self.waited = loss, _snapshot(self.module), 0


def _snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def _finite(module: nn.Module) -> bool:
    return bool(
        torch.stack([t.sum().float() for t in module.state_dict().values()]).isfinite().all()
    )
