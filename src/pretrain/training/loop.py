"""The one minibatch loop. Every stage of every family trains here."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pretrain.config.run import RunConfig
from pretrain.data.batches import steps_per_epoch
from pretrain.errors import RunFailed
from pretrain.seeding import seeded
from pretrain.training.checkpoints import Checkpoint, Curve
from pretrain.training.hardware import autocast
from pretrain.training.job import Callback, Job, count_steps
from pretrain.training.optimiser import rate_share
from pretrain.training.step import Step, build_step

# Reading a loss makes the host wait for the device, so it happens only this often.
STEPS_PER_CHECK = {"cpu": 25, "cuda": 100}


def train(
    job: Job, config: RunConfig, precision: str, callback: Callback, checkpoint: Checkpoint
) -> list[Curve]:
    """Run the job, and return each replicate's curve: the mean of each loss term between checks.

    Most jobs have one replicate, and `callback` is told of the first. If training diverges, the
    modules get their last finite weights back before `RunFailed` is raised.
    """
    settings, stage = job.settings, job.stage
    steps = count_steps(settings, job.rows)
    epoch_steps = steps_per_epoch(job.rows, settings.batch_size)
    take_step = build_step(job, config, precision, steps)
    trained, period = take_step.trained, STEPS_PER_CHECK[take_step.device.type]
    stopper = EarlyStopping(settings.patience, trained) if settings.patience else None
    curves = checkpoint.restore(_state(take_step, stopper), job.streams)
    done = int(curves[0][-1]["step"]) if curves else 0
    feeds = [feed.batches(config.seed, stage, done, period, steps) for feed in job.feeds]
    refreshes = _refreshes_by_step(job, steps)
    last_good = Snapshot(trained)

    callback.begin(stage, steps)
    callback.recall(stage, curves[0] if curves else [])
    trained.train()
    for step in range(done + 1, steps + 1):
        for action in refreshes.get(step - 1, ()):
            with _evaluating(trained), autocast(precision, take_step.device):
                action()
        batches = [next(feed) for feed in feeds]
        take_step.optimiser.set_rates(rate_share(settings.schedule, batches[0].progress))
        take_step(batches)
        validates = stopper and (step % epoch_steps == 0 or step == steps)
        if step % period and step < steps and not (validates or step in refreshes):
            continue

        means = take_step.means(step - done)
        done = step
        if not (_finite(trained) and all(math.isfinite(sum(m.values())) for m in means)):
            last_good.restore()
            raise RunFailed(
                f"training diverged in {stage}, by epoch {math.ceil(step / epoch_steps)}; "
                f"lower {stage.section}.lr"
            )
        last_good.take()
        if stopper and validates:
            # The same noise at every validation, so that only the weights differ.
            with _evaluating(trained), seeded(config.seed, *stage, "validation"):
                means[0]["validation"] = job.validate()
            stopper.update(means[0]["validation"])
        callback.record(stage, step, means[0])
        curves = curves or [[] for _ in means]
        for curve, values in zip(curves, means, strict=True):
            curve.append({"step": step, **values})
        if stopper and stopper.waited >= stopper.patience:
            break
        if step % period == 0 and checkpoint.due:
            checkpoint.save(_state(take_step, stopper), job.streams, curves)
    if stopper:
        stopper.best.restore()
    trained.eval()
    return curves


def _refreshes_by_step(job: Job, steps: int) -> dict[int, list[Callable[[], None]]]:
    """Each refresh, under the step that it follows."""
    actions: dict[int, list[Callable[[], None]]] = {}
    for times, action in job.refreshes:
        for part in range(1, times + 1):
            actions.setdefault(steps * part // (times + 1), []).append(action)
    return actions


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    module.eval()
    with torch.no_grad():
        yield
    module.train()


class Snapshot:
    """A copy of a module's weights and statistics."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.tensors = [tensor.clone() for tensor in _floats(module)]

    def take(self) -> None:
        torch._foreach_copy_(self.tensors, _floats(self.module))

    def restore(self) -> None:
        torch._foreach_copy_(_floats(self.module), self.tensors)


class EarlyStopping:
    """Keeps the weights with the lowest validation loss, and counts the epochs since."""

    def __init__(self, patience: int, module: nn.Module) -> None:
        self.patience, self.best = patience, Snapshot(module)
        # Tensors, so that a checkpoint holds them.
        self.best_loss, self.waited = torch.tensor(math.inf, dtype=torch.float64), torch.tensor(0)

    def update(self, loss: float) -> None:
        self.waited += 1
        if loss < self.best_loss:
            self.best_loss.fill_(loss)
            self.waited.zero_()
            self.best.take()


def _state(step: Step, stopper: EarlyStopping | None) -> list[Tensor]:
    """Every tensor that training changes."""
    stopping = [stopper.best_loss, stopper.waited, *stopper.best.tensors] if stopper else []
    return [*step.trained.parameters(), *step.trained.buffers(), *step.optimiser.state, *stopping]


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


def _finite(module: nn.Module) -> bool:
    return bool(torch.stack(torch._foreach_norm(_floats(module))).isfinite().all())
