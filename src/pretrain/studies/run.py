"""One run: pretrain, train on the labels, score, and save."""

import copy
import json
import traceback
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import RunFailed, one_line
from pretrain.folders import write
from pretrain.nets.stack import Network, Stack
from pretrain.storage import records
from pretrain.storage.tensorboard import TensorBoardLogger
from pretrain.training import hardware, plan
from pretrain.training.cache import StageCache
from pretrain.training.job import Callback
from pretrain.training.model import StackedModel
from pretrain.training.pretraining import evaluate, pretrain
from pretrain.training.sources import code_digest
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
    callback: Callback = field(default_factory=Callback)
    # The stack to start from, in place of a random one.
    initial: Stack | None = None
    # Each pretrained model, with the files that describe it.
    pretrained: dict[str, tuple[StackedModel, dict[str, bytes]]] = field(default_factory=dict)

    def run(self, config: RunConfig, folder: Path) -> Outcome:
        """Go on from whatever an earlier run of this config left in `folder`."""
        if finished := saved_outcome(folder):
            return finished
        # The curves so far are written again, and a failure is tried again.
        for pattern in ("events.out.tfevents.*", "result.json", "checkpoint.safetensors"):
            for path in folder.glob(pattern):
                path.unlink()
        records.save_config(folder, config)
        data = self.data.to(torch.device(config.device))
        key = pretraining_key(config)
        model, files = copy.deepcopy(self.pretrained.get(key)) or (self._untrained(config), {})
        modules = (*model.families.values(), *model.stack)
        shelf = StageCache.of(config, folder, all(map(code_digest, modules)))
        try:
            with hardware.configured(config), TensorBoardLogger(folder, self.callback) as board:
                if key in self.pretrained:
                    board.replay(model.records)
                else:
                    pretrain(model, config, data, board, shelf)
                    # Fine-tuning leaves the decoders behind, so they are saved while they fit.
                    if config.pretraining_stages and config.supervised_stage != "joint":
                        files = records.pretrained_files(model, data)
                    self.pretrained[key] = copy.deepcopy(model), files
                if config.supervised_stage:
                    outcome = _finish_supervised(model, config, data, folder, board, shelf)
                else:
                    outcome = _finish_unsupervised(model, config, data, folder)
                for name, content in (files or records.pretrained_files(model, data)).items():
                    write(folder / name, content)
                board.scores(config.score_on, outcome.result.get(config.score_on, {}))
        except OSError:
            # Such as a full disk: the run has not failed, and can go on.
            raise
        except Exception as error:
            records.save_tensors(folder / "checkpoint.safetensors", model.state_dict())
            failure = {"error": one_line(error), "traceback": traceback.format_exc()}
            records.save_result(folder, config, model, {"status": "failed", **failure})
            raise
        if outcome.row_losses is not None:
            losses = {"row_losses": torch.from_numpy(outcome.row_losses)}
            records.save_tensors(folder / "losses.safetensors", losses)
        result = records.save_result(folder, config, model, {"status": "done", **outcome.result})
        shelf.clear_own()
        return Outcome(result, outcome.row_losses)

    def _untrained(self, config: RunConfig) -> StackedModel:
        return StackedModel(
            config, self.data.preprocessing, self.data.classes, copy.deepcopy(self.initial)
        ).to(config.device)


def saved_outcome(folder: Path) -> Outcome | None:
    """That of a run which finished, and did not fail."""
    path, losses = folder / "result.json", folder / "losses.safetensors"
    if not path.exists() or (result := json.loads(path.read_bytes()))["status"] != "done":
        return None
    return Outcome(result, load_file(losses)["row_losses"] if losses.exists() else None)


def pretraining_key(config: RunConfig) -> str:
    return config.model_dump_json(exclude={"labels", "finetune", "joint", "out"})


def _finish_supervised(
    model: StackedModel,
    config: RunConfig,
    data: Dataset,
    folder: Path,
    callback: Callback,
    shelf: StageCache,
) -> Outcome:
    seen = data.labelled(config.labels, config.seed).targets
    task = task_for(data.classes, seen)
    records.save_preprocessing(folder, data, asdict(task))
    network = Network(model.stack, task.outputs).to(config.device).eval()
    supervise(network, task, model, config, data, callback, shelf)
    records.save_tensors(folder / "model.safetensors", network.state_dict())

    used, scored = plan.label_budget(config, data), data.scored
    result = {"labels": used, "early_stopping_labels": used - plan.supervised_rows(config, data)}
    if not len(scored.rows):
        return Outcome(result)
    output = scored.rows.map(network).tensor().cpu()
    if not output.isfinite().all():
        raise RunFailed("the trained network's outputs are not finite; lower finetune.lr")
    predictions, targets = task.decode(output).numpy(), scored.targets.numpy()
    scores = task.scores(predictions, targets) | task.constant_scores(seen, targets)
    return Outcome(
        {config.score_on: scores | {"rows": len(output)}, **result},
        task.row_losses(predictions, targets),
    )


def _finish_unsupervised(
    model: StackedModel, config: RunConfig, data: Dataset, folder: Path
) -> Outcome:
    """With no labels to score against, the objective that sees the data itself scores it."""
    records.save_preprocessing(folder, data, {})
    rows = data.test.rows
    if not len(rows):
        return Outcome({"labels": 0})
    scores = evaluate(model.data_family, rows, config.seed) | {"rows": len(rows)}
    return Outcome({config.score_on: scores, "labels": 0})
