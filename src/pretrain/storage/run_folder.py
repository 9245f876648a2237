"""A run's folder: the name of every file in it, and how a `Fit` is written there."""

import hashlib
import json
import platform
import shutil
import traceback
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor

from pretrain.config.compose import flatten, to_yaml
from pretrain.config.run import HARDWARE, INCIDENTAL, RunConfig
from pretrain.errors import one_line
from pretrain.folders import write, write_json
from pretrain.storage.record import RunRecord, StageSummary
from pretrain.training.fit import Fit
from pretrain.training.hardware import configured
from pretrain.training.model import StackedModel
from pretrain.training.outliers import build_reference
from pretrain.training.plan import Plan, label_budget, supervised_rows
from pretrain.training.store import serialise

RESULT = "result.json"
CONFIG = "config.yaml"
PREPROCESSING = "preprocessing.json"
CURVES = "curves.json"
MODEL = "model.safetensors"
PRETRAINED = "pretrained.safetensors"
REFERENCE = "reference.safetensors"
LOSSES = "losses.safetensors"
LAST_GOOD_WEIGHTS = "checkpoint.safetensors"
EVENTS = "events.out.tfevents.*"
RESUME = ".resume"
# In a comparison or a sweep, the folder of the chosen run.
BEST = "best"
# In the folder of an average, which is its first member's: the runs of the others, numbered from 1.
AVERAGED_WITH = "averaged_with"

# Runs that share their pretraining share its outlier reference, which is slow to compute.
_references: WeakKeyDictionary[StackedModel, dict[str, Tensor]] = WeakKeyDictionary()


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def finished(self) -> RunRecord | None:
        """The record of the run here; None if it is unfinished, failed or damaged."""
        try:
            record = RunRecord.model_validate(json.loads((self.path / RESULT).read_bytes()))
        except (FileNotFoundError, ValueError):
            return None
        return record if record.status == "done" and not self.damaged(record.checksums) else None

    def damaged(self, checksums: Mapping[str, str]) -> str | None:
        """The name of a file that is missing, or has changed since the run wrote it."""
        for name, checksum in checksums.items():
            path = self.path / Path(name).name
            if not path.is_file() or _checksum(path.read_bytes()) != checksum:
                return name
        return None

    def row_arrays(self) -> dict[str, np.ndarray]:
        """The arrays with an entry for each scored row that were given to `save`."""
        return load_file(self.path / LOSSES) if (self.path / LOSSES).exists() else {}

    def curves(self) -> dict[str, list[dict[str, float]]]:
        path = self.path / CURVES
        return json.loads(path.read_bytes()) if path.exists() else {}

    def begin(self, plan: Plan, asked: RunConfig) -> None:
        """Make ready to train. An earlier failure is forgotten, and its checkpoints are kept."""
        self.path.mkdir(parents=True, exist_ok=True)
        for pattern in (EVENTS, RESULT, LAST_GOOD_WEIGHTS):
            for path in self.path.glob(pattern):
                path.unlink()
        resolved = flatten(plan.essentials())
        derived = {
            key: value
            for key, value in flatten(asked.essentials()).items()
            if value != resolved.get(key) and key not in HARDWARE
        }
        # A replay gets a folder of its own, and may be on another machine.
        defaults = {key: RunConfig.model_fields[key].default for key in INCIDENTAL}
        write(
            self.path / CONFIG,
            to_yaml(plan.essentials() | defaults | {"asked": asked.asked or derived}),
        )

    def save(
        self,
        record: RunRecord,
        row_arrays: Mapping[str, np.ndarray],
        fit: Fit | None = None,
        weights: bool = True,
    ) -> RunRecord:
        """Write a run's files, and last its record, which is returned with their checksums."""
        files = _files(fit, weights) if fit else {}
        if row_arrays:
            files[LOSSES] = serialise({name: torch.tensor(a) for name, a in row_arrays.items()})
        for name, content in files.items():
            write(self.path / name, content)
        checksums = {name: _checksum(content) for name, content in files.items()}
        record = record.model_copy(update={"checksums": record.checksums | checksums})
        write_json(self.path / RESULT, record.as_json())
        if record.status == "done" or not weights:
            shutil.rmtree(self.path / RESUME, ignore_errors=True)
        return record


def record_of(fit: Fit) -> RunRecord:
    plan = fit.plan
    seconds: dict[str, float] = defaultdict(float)
    stages = []
    for stage in fit.stages:
        seconds[stage.stage_id.stage] += stage.seconds
        facts = vars(stage) | stage.stage_id._asdict() | {"steps": stage.steps}
        stages.append(StageSummary.model_validate(facts))
    outcome: dict[str, Any] = {plan.score_on: fit.scores or None}
    if fit.error:
        trace = "".join(traceback.format_exception(fit.error))
        outcome = {"status": "failed", "error": one_line(fit.error), "traceback": trace}
    elif fit.task:
        labels = outcome["labels"] = label_budget(plan, fit.data)
        outcome["temperature"] = getattr(fit.task, "temperature", None)
        outcome["early_stopping_labels"] = labels - supervised_rows(plan, fit.data)
    return RunRecord(
        **outcome,
        seconds=seconds,
        parameters=sum(parameter.numel() for parameter in fit.pretrained.stack.parameters()),
        stages=stages,
        warnings=list(fit.data.warnings),
        seed=plan.seed,
        device=plan.device,
        precision=plan.precision,
        threads=plan.threads,
        versions=_versions(),
    )


def reference_of(fit: Fit) -> dict[str, Tensor]:
    """What is kept of the training rows: their outlier scores, codes and fingerprints."""
    if fit.pretrained not in _references:
        with configured(fit.plan):
            _references[fit.pretrained] = build_reference(
                fit.pretrained, fit.data.pool, fit.data.preprocessing
            )
    return _references[fit.pretrained] | {"fingerprints": torch.from_numpy(fit.data.fingerprints)}


def _files(fit: Fit, weights: bool) -> dict[str, bytes]:
    files = {CURVES: _json({stage.stage_id.key: stage.curve for stage in fit.stages})}
    if not weights:
        return files
    if fit.error:
        return files | {LAST_GOOD_WEIGHTS: serialise(fit.pretrained.state_dict())}
    files[PREPROCESSING] = _json(
        {
            "inputs": fit.data.preprocessing.model_dump(mode="json"),
            "classes": fit.data.classes,
            "target": asdict(fit.task) if fit.task else {},
        }
    )
    files[PRETRAINED] = serialise(fit.pretrained.state_dict())
    files[REFERENCE] = serialise(reference_of(fit))
    if fit.network:
        files[MODEL] = serialise(fit.network.state_dict())
    return files


def _json(content: object) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("pretrain", "torch", "numpy")}
    return packages | {"python": platform.python_version()}
