"""`fit`: from resolved settings and a data set to a trained, scored model. It knows no folder."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pretrain.data.dataset import Dataset
from pretrain.errors import RunFailed
from pretrain.nets.stack import Network, Stack
from pretrain.training import hardware
from pretrain.training.job import Callback
from pretrain.training.model import StackedModel, StageRecord
from pretrain.training.plan import Plan
from pretrain.training.pretraining import evaluate, pretrain
from pretrain.training.store import StageStore
from pretrain.training.supervised import supervise
from pretrain.training.tasks import Task, task_for

# These say nothing about the method, so they stop the command rather than fail the run.
MACHINE_FAULTS = (OSError, MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True)
class Run:
    """One model to train."""

    plan: Plan
    data: Dataset
    callback: Callback = field(default_factory=Callback)
    store: StageStore = field(default_factory=StageStore)
    # With `init`, the stack to start from in place of a random one.
    initial: Stack | None = None


@dataclass
class Fit:
    """What training a `Run` gave."""

    plan: Plan
    data: Dataset
    # The stack and its family before fine-tuning. Runs that pretrain alike share this object.
    # After `joint`, or where nothing was pretrained, it holds the final stack.
    pretrained: StackedModel
    stages: list[StageRecord] = field(default_factory=list)
    # Both None if the run saw no labels.
    task: Task | None = None
    network: Network | None = None
    # The network's outputs for `data.scored`, if there are such rows.
    outputs: Tensor | None = None
    scores: dict[str, float] = field(default_factory=dict)
    # Why training failed; `pretrained` then holds the last good weights.
    error: Exception | None = None


def fit(runs: Sequence[Run]) -> Iterator[Fit]:
    """Train each run, and yield its result, in order. Runs that pretrain alike do so only once."""
    shared: dict[str, StackedModel] = {}
    for run in runs:
        plan, key = run.plan, _pretraining_key(run)
        data = run.data.to(torch.device(plan.device))
        result = Fit(plan, data, shared.get(key) or _untrained(run))
        try:
            with hardware.configured(plan):
                result.stages = result.pretrained.records
                if key in shared:
                    run.callback.replay(result.stages)
                else:
                    pretrain(result.pretrained, plan, data, run.callback, run.store)
                    shared[key] = result.pretrained
                if plan.supervised_stage:
                    _train_on_labels(run, result)
                _score(result)
        except MACHINE_FAULTS:
            raise
        except Exception as error:
            result.error = error
        yield result


def _pretraining_key(run: Run) -> str:
    settings = run.plan.model_dump_json(exclude={"labels", "finetune", "joint", "out"})
    return settings + run.data.inputs_digest


def _untrained(run: Run) -> StackedModel:
    stack = copy.deepcopy(run.initial)
    model = StackedModel(run.plan, run.data.preprocessing, run.data.classes, stack)
    return model.to(run.plan.device)


def _train_on_labels(run: Run, result: Fit) -> None:
    """Fine-tune a copy, since other runs may start from the same pretrained model."""
    plan, data, before = result.plan, result.data, result.pretrained
    model = result.pretrained = copy.deepcopy(before)
    result.stages = model.records
    result.task = task_for(data.classes, data.labelled(plan.labels, plan.seed).targets)
    result.network = Network(model.stack, result.task.outputs).to(plan.device).eval()
    supervise(result.network, result.task, model, plan, data, run.callback, run.store)
    if plan.supervised_stage != "joint" and (plan.pretraining_stages or plan.init):
        result.pretrained = before


def _score(result: Fit) -> None:
    plan, data, task = result.plan, result.data, result.task
    if not (task and result.network):
        # Without labels, the score is that of the objective which sees the data itself.
        if len(data.test.rows):
            scores = evaluate(result.pretrained.data_family, data.test.rows, plan.seed)
            result.scores = scores | {"rows": len(data.test.rows)}
        return
    scored = data.scored
    if not len(scored.rows):
        return
    result.outputs = scored.rows.map(result.network).tensor().cpu()
    if not result.outputs.isfinite().all():
        raise RunFailed("the trained network's outputs are not finite; lower finetune.lr")
    seen, targets = data.labelled(plan.labels, plan.seed).targets, scored.targets.numpy()
    scores = task.scores(task.decode(result.outputs).numpy(), targets)
    result.scores = scores | task.constant_scores(seen, targets) | {"rows": len(targets)}
