"""Opening a run's folder, which may have come from anyone: data is read, and no code is run."""

import copy
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import yaml
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from pretrain.config.run import ModelConfig
from pretrain.data.kinds import Preprocessing
from pretrain.errors import UserError, one_line
from pretrain.nets.stack import BLOCKS, Network
from pretrain.storage.records import FORMAT
from pretrain.training.model import StackedModel, meta_model
from pretrain.training.tasks import Classification, Regression, Task


@dataclass(frozen=True)
class SavedRun:
    config: ModelConfig
    preprocessing: Preprocessing
    classes: list[str] | None
    # As it was before any fine-tuning.
    pretrained: StackedModel
    # Both None if the run saw no labels.
    task: Task | None
    network: Network | None
    reference: dict[str, Tensor]
    result: dict[str, Any]
    # The files that it was trained and tested on.
    data_paths: list[Path]


def open_run(folder: Path, imports: Sequence[str] = ()) -> SavedRun:
    result = _read_result(folder)
    with _reading(folder / "config.yaml") as path:
        values = yaml.safe_load(path.read_bytes())
        config = ModelConfig.parse({key: values[key] for key in ModelConfig.model_fields})
        paths = [Path(p) for key in ("path", "test_path") if (p := values["data"][key])]
    for name in {config.family.target, config.net.block} - set(BLOCKS):
        _check_trusted(name, imports)
    with _reading(folder / "preprocessing.json") as path:
        content = json.loads(path.read_bytes())
        inputs: Preprocessing = TypeAdapter(Preprocessing).validate_python(content["inputs"])
        classes, target = content["classes"], content["target"]
        task = (Classification if classes else Regression)(**target) if target else None
    with _reading(folder / "pretrained.safetensors") as path:
        # Sizes are checked without memory first, since the config may promise any.
        expected = _shapes(meta_model(config, inputs, classes).state_dict())
        if _shapes(state := load(path.read_bytes())) != expected:
            raise ValueError("its tensors are not those that config.yaml describes")
        pretrained = _filled(StackedModel(config, inputs, classes), state)
    network = None
    if task:
        with _reading(folder / "model.safetensors") as path:
            network = _filled(
                Network(copy.deepcopy(pretrained.stack), task.outputs), load(path.read_bytes())
            )
    with _reading(folder / "reference.safetensors") as path:
        reference = load(path.read_bytes())
        reference = {name: reference[name] for name in ("scores", "codes", "fingerprints")}
    return SavedRun(config, inputs, classes, pretrained, task, network, reference, result, paths)


def _read_result(folder: Path) -> dict[str, Any]:
    if not (folder / "result.json").is_file():
        inside = "; give one of the folders under its runs/" if (folder / "runs").is_dir() else ""
        raise UserError(f"{folder} is not a finished run: it has no result.json{inside}")
    with _reading(folder / "result.json") as path:
        result = json.loads(path.read_bytes())
        newer, failed = result["format"] > FORMAT, result["status"] != "done"
    if newer:
        raise UserError(
            f"{folder} has format {result['format']}, from a later release; upgrade pretrain"
        )
    if failed:
        raise UserError(f"{folder} holds a run that failed, and no model")
    return result


def _check_trusted(name: str, imports: Sequence[str]) -> None:
    module, _, attribute = name.rpartition(".")
    shipped = (
        module.rpartition(".")[0] == "pretrain.families" and module.replace(".", "_").isidentifier()
    )
    # A name that is merely looked up in a loaded module imports nothing.
    loaded = attribute in vars(sys.modules[module]) if module in sys.modules else False
    if not (attribute.isidentifier() and (shipped or loaded or module in imports)):
        raise UserError(f"this run needs {name}; if you trust that module, add imports={module}")


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
        SafetensorError,
        yaml.YAMLError,
    ) as error:
        raise UserError(
            f"{path} is missing, damaged or not from pretrain ({one_line(error)[:160]})"
        ) from error


def _shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


M = TypeVar("M", bound=nn.Module)


def _filled(module: M, state: dict[str, Tensor]) -> M:
    module.load_state_dict(state)
    return module.eval()
