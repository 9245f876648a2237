"""Opening a run's folder, which may have come from anyone: data is read, and no code is run."""

import itertools
import json
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from pretrain import plugins
from pretrain.config.compose import from_yaml
from pretrain.config.run import ModelConfig
from pretrain.data.kinds import Inputs, parse_inputs
from pretrain.errors import UserError, one_line
from pretrain.inference.saved_run import SavedRun
from pretrain.nets.stack import BLOCKS, Stack, build_stack
from pretrain.storage import run_folder as files
from pretrain.storage.record import FORMAT, RunRecord
from pretrain.training.model import StackedModel
from pretrain.training.network import Average, predictor_for
from pretrain.training.tasks import Classification, Regression, Task, plain_task

State = dict[str, Tensor]
M = TypeVar("M", bound=nn.Module)

SHIPPED_PACKAGES = ("pretrain.families", "pretrain.nets")
MISMATCH = f"its tensors are not those that {files.CONFIG} and {files.PREPROCESSING} describe"


def open_run(folder: Path, imports: Sequence[str] = ()) -> SavedRun:
    """Open a run, or the best run of a comparison or sweep. Only `imports` may be imported."""
    if not (folder / files.RESULT).exists() and (folder / files.BEST).is_dir():
        folder = folder / files.BEST
    run = _open_one(folder, imports)
    if not run.record.averaged_with:
        return run
    numbers = range(1, len(run.record.averaged_with) + 1)
    members = [run, *(_open_one(folder / files.AVERAGED_WITH / str(k), imports) for k in numbers)]
    networks, tasks = [], []
    for member in members:
        alike = (member.preprocessing, member.classes) == (run.preprocessing, run.classes)
        if not (alike and member.network and member.task):
            raise _damaged(folder / files.AVERAGED_WITH, "its runs do not predict the same thing")
        networks.append(member.network)
        tasks.append(member.task)
    task = plain_task(run.classes, run.record.temperature)
    return replace(run, network=Average(networks, tasks).eval(), task=task)


def _open_one(folder: Path, imports: Sequence[str]) -> SavedRun:
    record = _read_record(folder)
    config, data_paths = _read_config(folder)
    _check_trusted(config.family.target, imports)
    if config.net.block not in BLOCKS:
        _check_trusted(config.net.block, imports)
    inputs, classes, task = _read_preprocessing(folder)

    def stack() -> Stack:
        return build_stack(
            config.net, inputs.shape, config.seed, getattr(inputs, "vocabulary_size", 0)
        )

    with _reading(folder / files.PRETRAINED) as path:
        state = load(path.read_bytes())
        # The stack goes first, because a family takes its own sizes from the stack's.
        _check_shapes(lambda: nn.ModuleDict({"stack": stack()}), state, prefix="stack.")
        pretrained = _restore(lambda: StackedModel(config, inputs, classes), state)
    network = None
    if task:
        with _reading(folder / files.MODEL) as path:
            tuned = load(path.read_bytes())
            network = _restore(lambda: predictor_for(stack(), task.outputs, tuned), tuned)
    with _reading(folder / files.REFERENCE) as path:
        reference = load(path.read_bytes())
        if not {"scores", "codes", "fingerprints"} <= set(reference):
            raise ValueError("it lacks a tensor")
    return SavedRun(
        config, inputs, classes, pretrained, task, network, reference, record, data_paths
    )


def _read_record(folder: Path) -> RunRecord:
    if not (folder / files.RESULT).is_file():
        inside = "; give one of the folders under its runs/" if (folder / "runs").is_dir() else ""
        raise UserError(f"{folder} is not a finished run: it has no {files.RESULT}{inside}")
    with _reading(folder / files.RESULT) as path:
        content = json.loads(path.read_bytes())
        record = RunRecord.model_validate(content) if content["format"] <= FORMAT else None
    if record is None:
        raise UserError(
            f"{folder} has format {content['format']}, from a later release; upgrade pretrain"
        )
    if record.status != "done":
        raise UserError(f"{folder} holds a run that failed, and no model")
    needed = (files.PREPROCESSING, files.PRETRAINED, files.MODEL, files.REFERENCE)
    checksums = {name: record.checksums[name] for name in needed if name in record.checksums}
    if name := files.RunFolder(folder).damaged(checksums):
        raise _damaged(folder / name, "it is not as the run wrote it")
    return record


def _read_config(folder: Path) -> tuple[ModelConfig, list[Path]]:
    with _reading(folder / files.CONFIG) as path:
        values = from_yaml(path)
        config = ModelConfig.parse({key: values[key] for key in ModelConfig.model_fields})
        named = [Path(value) for value in dict(values["data"]).values() if isinstance(value, str)]
    # Whichever key names a file, it was saved as an absolute path.
    return config, [path for path in named if path.is_absolute()]


def _read_preprocessing(folder: Path) -> tuple[Inputs, list[str] | None, Task | None]:
    with _reading(folder / files.PREPROCESSING) as path:
        content = json.loads(path.read_bytes())
        inputs, classes = parse_inputs(content["inputs"]), content["classes"]
        if not content["target"]:
            return inputs, classes, None
        task = (Classification if classes else Regression)(**content["target"])
        if task.outputs != (len(classes) if classes else 1):
            raise ValueError("its target and its classes disagree")
    return inputs, classes, task


def _check_trusted(name: str, imports: Sequence[str]) -> None:
    """Refuse a class whose lookup would import a module that the user has not vouched for."""
    if name in plugins.registered:
        return
    module, _, attribute = name.rpartition(".")
    shipped = module.rpartition(".")[0] in SHIPPED_PACKAGES
    shipped = shipped and module.replace(".", "_").isidentifier()
    loaded = module in sys.modules and attribute in vars(sys.modules[module])
    if attribute.isidentifier() and (shipped or loaded or module in imports):
        return
    if module == "__main__":
        raise UserError(
            f"this run needs the class {attribute}, which was defined in a notebook or script; "
            "define it again there, and then call pretrain.load"
        )
    raise UserError(f"this run needs {name}; if you trust that module, add imports={module}")


def _restore(build: Callable[[], M], state: State) -> M:
    _check_shapes(build, state)
    # In float32, whatever the caller has made torch's default.
    module = build().float()
    module.load_state_dict(state)
    return module.eval()


def _check_shapes(build: Callable[[], nn.Module], state: State, prefix: str = "") -> None:
    """Build on the meta device, which takes no memory, since the settings may promise any size."""
    count, thread = itertools.count(), threading.get_ident()

    def limit_depth(*_: object) -> None:
        # Constructors also make parameters that they drop again, hence the margin.
        if threading.get_ident() == thread and next(count) > 10 * len(state):
            raise ValueError(MISMATCH)

    with register_module_parameter_registration_hook(limit_depth), torch.device("meta"):
        expected = build().state_dict()
    saved = {name: tensor.shape for name, tensor in state.items() if name.startswith(prefix)}
    if saved != {name: tensor.shape for name, tensor in expected.items()}:
        raise ValueError(MISMATCH)


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    if not path.is_file():
        raise _damaged(path, "there is no such file")
    try:
        yield path
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        ArithmeticError,
        AssertionError,
        RuntimeError,
        SafetensorError,
    ) as error:
        raise _damaged(path, one_line(error)[:160]) from error


def _damaged(path: Path, reason: str) -> UserError:
    return UserError(f"{path} is missing, damaged or not from pretrain ({reason})")
