"""`fit`: from resolved settings and a data set to a trained, scored model. It knows no folder."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

import torch
from torch import Tensor

from pretrain.data.dataset import Dataset
from pretrain.errors import RunFailed
from pretrain.nets.stack import Stack
from pretrain.training import hardware
from pretrain.training.job import Callback
from pretrain.training.model import StackedModel, StageRecord
from pretrain.training.network import Network, Predictor
from pretrain.training.plan import Plan, stackable
from pretrain.training.pretraining import evaluate, pretrain
from pretrain.training.store import StageStore
from pretrain.training.supervised import SupervisedRun, supervise
from pretrain.training.tasks import Task
from pretrain.training.validation import Validation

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
    network: Predictor | None = None
    # With `finetune.calibrate`, the outputs of side models for labels that they did not see.
    validation: Validation | None = None
    # The network's outputs for `data.scored`, if there are such rows.
    outputs: Tensor | None = None
    scores: dict[str, float] = field(default_factory=dict)
    # Why training failed; `pretrained` then holds the last good weights.
    error: Exception | None = None


def fit(runs: Sequence[Run]) -> Iterator[Fit]:
    """Train each run, and yield its result, in order.

    Runs that pretrain alike do so only once. Consecutive runs with the same fine-tuning, such as
    the folds of one budget, are fine-tuned as one computation where their networks can be stacked.
    """
    shared: dict[str, StackedModel] = {}
    for group in _groups(runs):
        results = []
        with hardware.configured(group[0].plan):
            for run in group:
                key, data = _pretraining_key(run), run.data.to(torch.device(run.plan.device))
                result = Fit(run.plan, data, shared.get(key) or _untrained(run))
                results.append(result)
                result.stages = result.pretrained.records
                with _recording_failure(result):
                    if key in shared:
                        run.callback.replay(result.stages)
                    else:
                        pretrain(result.pretrained, run.plan, data, run.callback, run.store)
                        shared[key] = result.pretrained
            if group[0].plan.supervised_stage:
                pairs = zip(group, results, strict=True)
                _train_on_labels([(run, result) for run, result in pairs if not result.error])
            for result in results:
                if not result.error:
                    with _recording_failure(result):
                        _score(result)
        yield from results


def linear_fit(plan: Plan, data: Dataset, task: Task, weight: Tensor, bias: Tensor) -> Fit:
    """A linear model that was fitted elsewhere, as the result of a run with `net=identity`.

    `weight` is (outputs, inputs), and the outputs are in the task's encoded units.
    """
    with hardware.configured(plan):
        model = _untrained(Run(plan, data))
        network = Network(model.stack, task.outputs).to(plan.device).eval()
        network.head.load_state_dict({"weight": weight, "bias": bias})
        result = Fit(plan, data.to(torch.device(plan.device)), model, task=task, network=network)
        _score(result)
    return result


def _groups(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Consecutive runs that may be stacked. Any other run is alone, and so is yielded sooner."""

    def key(run: Run) -> object:
        if not stackable(run.plan, run.data):
            return object()
        return run.plan.model_dump_json(include={"finetune", "seed", "device", "threads"})

    return (list(group) for _, group in groupby(runs, key))


@contextmanager
def _recording_failure(result: Fit) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_machine_fault(error):
            raise
        result.error = error


def is_machine_fault(error: BaseException) -> bool:
    """Whether the error says nothing about the method, so that the run is merely unfinished."""
    # Outside torch's GPU allocator, running out of memory is a plain RuntimeError.
    signs = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
    out_of_memory = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return out_of_memory or isinstance(error, MACHINE_FAULTS)


def _pretraining_key(run: Run) -> str:
    settings = run.plan.model_dump_json(exclude={"labels", "probe", "finetune", "joint", "out"})
    return settings + run.data.inputs_digest


def _untrained(run: Run) -> StackedModel:
    stack = copy.deepcopy(run.initial)
    model = StackedModel(run.plan, run.data.preprocessing, run.data.classes, stack)
    return model.to(run.plan.device)


def _train_on_labels(pairs: Sequence[tuple[Run, Fit]]) -> None:
    """Fine-tune copies, since other runs may start from the same pretrained model."""
    supervised: list[SupervisedRun] = []
    try:
        for run, result in pairs:
            model = result.pretrained
            supervised.append(SupervisedRun(model, run.plan, result.data, run.callback, run.store))
        supervise(supervised)
    except Exception as error:
        if is_machine_fault(error):
            raise
        if len(pairs) > 1:
            # One run's failure stops the whole stack, so each is tried again by itself.
            for pair in pairs:
                _train_on_labels([pair])
            return
        result = pairs[0][1]
        result.error = error
        if supervised:
            result.pretrained = supervised[0].own.models[0]
        return
    for (run, result), trained in zip(pairs, supervised, strict=True):
        plan, final = run.plan, trained.own.models[0]
        result.network, result.task, result.validation = trained.finish()
        result.stages = final.records = [*result.stages, *trained.own.records]
        if plan.supervised_stage == "joint" or not (plan.pretraining_stages or plan.init):
            result.pretrained = final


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
