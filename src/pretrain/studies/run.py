"""One run: pretrain, train on the labels, score, and save."""

import copy
import traceback
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pretrain.config import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.data.load import load_data
from pretrain.errors import RunFailed, one_line
from pretrain.nets.stack import Network
from pretrain.reports import console
from pretrain.reports.progress import Progress
from pretrain.reports.tensorboard import Board
from pretrain.studies import records
from pretrain.studies.folders import claim
from pretrain.training import plan
from pretrain.training.hardware import configure_process
from pretrain.training.loop import Monitor
from pretrain.training.pretraining import evaluate, pretrain
from pretrain.training.state import Pretrained
from pretrain.training.supervised import supervise
from pretrain.training.tasks import task_for


@dataclass(frozen=True)
class Outcome:
    # As in result.json.
    result: dict[str, Any]
    # Percent error or squared error of each scored row.
    row_losses: np.ndarray | None = None


@dataclass
class Runner:
    """Runs resolved configs on one data set, and pretrains once for all that pretrain alike."""

    data: Dataset
    monitor: Monitor = field(default_factory=Monitor)
    pretrained: dict[str, Pretrained] = field(default_factory=dict)

    def run(self, config: RunConfig, folder: Path) -> Outcome:
        configure_process(config)
        records.save_config(folder, config)
        data = self.data.to(torch.device(config.device))
        key = pretraining_key(config)
        model = copy.deepcopy(self.pretrained.get(key)) or Pretrained(
            config, data.preprocessing.shape, data.preprocessing.bounds
        ).to(config.device)
        try:
            with Board(folder, self.monitor) as board:
                if key in self.pretrained:
                    board.replay(model.records)
                else:
                    pretrain(model, config, data, board)
                    self.pretrained[key] = copy.deepcopy(model)
                if config.pretraining_stages:
                    records.save_weights(folder / "pretrained.safetensors", model)
                finish = _finish_supervised if config.supervised_stage else _finish_unsupervised
                outcome = finish(model, config, data, folder, board)
                board.scores(config.score_on, outcome.result[config.score_on])
        except Exception as error:
            records.save_weights(folder / "checkpoint.safetensors", model)
            failure = {"error": one_line(error), "traceback": traceback.format_exc()}
            records.save_result(folder, config, model, {"status": "failed", **failure})
            raise
        result = records.save_result(folder, config, model, {"status": "done", **outcome.result})
        return Outcome(result, outcome.row_losses)


def pretraining_key(config: RunConfig) -> str:
    return config.model_dump_json(exclude={"labels", "finetune", "joint", "out"})


def run_once(config: RunConfig) -> dict[str, Any]:
    data = load_data(config)
    config = plan.resolve(config, data)
    folder = claim(config.out, "run")
    console.show_setting(config, data)
    try:
        with Progress(sum(plan.planned_steps(config, data))) as progress:
            result = Runner(data, progress).run(config, folder).result
    except RunFailed as error:
        raise RunFailed(f"{error}; the last good weights are in {folder}") from error
    console.show_run(result, config.score_on, folder)
    return result


def _finish_supervised(
    model: Pretrained, config: RunConfig, data: Dataset, folder: Path, monitor: Monitor
) -> Outcome:
    task = task_for(data.classes, data.labelled(config.labels, config.seed).targets)
    records.save_preprocessing(folder, data, asdict(task))
    network = Network(model.stack, task.outputs, config.finetune.dropout).to(config.device).eval()
    supervise(network, task, model, config, data, monitor)
    if config.supervised_stage == "joint":
        records.save_weights(folder / "pretrained.safetensors", model)
    scored = data.scored
    output = scored.rows.map(network).tensor().cpu()
    if not output.isfinite().all():
        raise RunFailed("the trained network's outputs are not finite; lower finetune.lr")
    records.save_weights(folder / "model.safetensors", network)
    pair = task.decode(output).numpy(), scored.targets.numpy()
    used = plan.label_budget(config, data)
    result = {
        config.score_on: task.scores(*pair) | {"rows": len(output)},
        "labels": used,
        "early_stopping_labels": used - plan.supervised_rows(config, data),
    }
    return Outcome(result, task.row_losses(*pair))


def _finish_unsupervised(
    model: Pretrained, config: RunConfig, data: Dataset, folder: Path, _: Monitor
) -> Outcome:
    """With no labels to score against, the last objective that sees the data itself scores it."""
    records.save_preprocessing(folder, data, {})
    family = [family for family in model.families.values() if family.span.start == 0][-1]
    scores = evaluate(family, data.test.rows, config.seed) | {"rows": len(data.test.rows)}
    return Outcome({config.score_on: scores, "labels": 0})
