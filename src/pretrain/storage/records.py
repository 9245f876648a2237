"""What a run leaves in its folder. docs/outputs.md describes the format."""

import platform
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pretrain.config.compose import to_yaml
from pretrain.config.run import INCIDENTAL, RunConfig
from pretrain.data.dataset import Dataset
from pretrain.folders import write, write_json
from pretrain.training.model import StackedModel
from pretrain.training.outliers import build_reference
from pretrain.training.store import serialise

FORMAT = 1


def save_config(folder: Path, config: RunConfig) -> None:
    # A replay gets a folder of its own, and may be on another machine.
    usual = {"out": None} | {key: RunConfig.model_fields[key].default for key in INCIDENTAL[1:]}
    write(folder / "config.yaml", to_yaml(config.essentials() | usual))


def save_preprocessing(folder: Path, data: Dataset, target: dict[str, Any]) -> None:
    inputs = data.preprocessing.model_dump(mode="json")
    content = {"inputs": inputs, "classes": data.classes, "target": target}
    write_json(folder / "preprocessing.json", content)


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    write(path, serialise(tensors))


def pretrained_files(model: StackedModel, data: Dataset) -> dict[str, bytes]:
    """The stack with its decoders, and what is kept of the rows that it was trained on."""
    fingerprints = {"fingerprints": torch.from_numpy(data.fingerprints)}
    return {
        "pretrained.safetensors": serialise(model.state_dict()),
        "reference.safetensors": serialise(build_reference(model, data.train.rows) | fingerprints),
    }


def save_result(
    folder: Path, config: RunConfig, model: StackedModel, outcome: dict[str, Any]
) -> dict[str, Any]:
    seconds: dict[str, float] = defaultdict(float)
    stages = []
    for record in model.records:
        seconds[record.place.stage] += record.seconds
        details = {
            key: value for key, value in asdict(record).items() if key not in ("place", "curve")
        }
        stages.append(record.place._asdict() | {"steps": record.steps} | details)
    result = {
        "format": FORMAT,
        **outcome,
        "seconds": dict(seconds),
        "parameters": sum(parameter.numel() for parameter in model.stack.parameters()),
        "stages": stages,
        **{key: getattr(config, key) for key in ("seed", "device", "precision", "threads")},
        "versions": _versions(),
    }
    write_json(folder / "curves.json", {record.place.key: record.curve for record in model.records})
    write_json(folder / "result.json", result)
    return result


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("pretrain", "torch", "numpy")}
    return packages | {"python": platform.python_version()}
