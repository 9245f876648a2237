"""The commands that use a saved run: read the input, ask the model, write the answer."""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from pretrain.config.use import UseConfig
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.errors import UserError, say
from pretrain.folders import claim
from pretrain.inference.labelling import identifiers
from pretrain.inference.model import Model
from pretrain.inference.reader import open_run
from pretrain.inference.writers import ARRAYS, TABLES, as_frame, write_images, write_result

FORMATS = (*TABLES, *ARRAYS)
# Beside an array of a folder's images, the file that holds their names.
NAMES_SUFFIX = ".files.csv"

Result: TypeAlias = pd.DataFrame | np.ndarray


def use(command: str, config: UseConfig) -> None:
    if config.data.path is None and command not in ("sample", "export"):
        raise UserError(f"{command} needs data.path, the file or folder to read")
    model = Model(open_run(config.model, config.imports), config.device, tell=say)
    if config.out:
        _check_out(command, config.out, config.data.path, model.run.data_paths)

    def out(default_name: str) -> Path:
        if config.out is None:
            return claim(None, command) / default_name
        config.out.parent.mkdir(parents=True, exist_ok=True)
        return config.out

    if command == "export":
        path = out("model.onnx")
        for line in model.export(path).splitlines():
            say(line)
        say(f"Checked against onnxruntime and saved in {path}")
        return
    if command == "sample":
        result = model.sample(config.count, config.seed)
        path = out("samples.csv" if isinstance(result, pd.DataFrame) else "samples.npy")
        write_result(path, result)
    else:
        source = model.read(config.data.path, **config.data.model_dump(exclude={"path"}))
        result, default_name = _answer(command, config, model, source)
        path = out(default_name)
        if command == "reconstruct":
            _write_like_input(path, result, source)
        else:
            _write(path, _with_ids(result, path, model, source), source)
    say(f"Saved {len(result):,} rows in {path}")


def _answer(command: str, config: UseConfig, model: Model, source: Source) -> tuple[Result, str]:
    """The result, and its file's name if the user gave none."""
    check = config.check_scale
    if command == "predict":
        return model.predict(source, check_scale=check), "predictions.csv"
    if command == "embed":
        return model.embed(source, config.block, config.pretrained, check_scale=check), "codes.npy"
    if command == "outliers":
        return model.outliers(source), "scores.csv"
    result = model.reconstruct(source, config.blanks_only, check_scale=check)
    suffix = Path(source.origin).suffix.lower()
    if source.files:
        return result, "clean"
    return result, f"clean{suffix if suffix in FORMATS else '.csv'}"


def _with_ids(result: Result, path: Path, model: Model, source: Source) -> Result:
    """A table ends with the input's id columns, and an array holds the numbers alone."""
    ids = identifiers(model.preprocessing, source)
    if not ids:
        return result
    if isinstance(result, pd.DataFrame):
        return result.iloc[:, : -len(ids)] if path.suffix.lower() in ARRAYS else result
    return result if path.suffix.lower() in ARRAYS else as_frame(result).assign(**ids)


def _write_like_input(path: Path, result: Result, source: Source) -> None:
    if isinstance(source.inputs, Table):
        write_result(path, result, like=source.inputs)
    elif source.files and path.suffix.lower() not in FORMATS:
        write_images(path, np.asarray(result), source.files)
    else:
        _write(path, result, source)


def _write(path: Path, result: Result, source: Source) -> None:
    if source.files and isinstance(result, np.ndarray):
        write_result(path.with_suffix(NAMES_SUFFIX), pd.DataFrame({"file": source.files}))
    write_result(path, result)


def _check_out(command: str, out: Path, given: Path | None, trained_on: list[Path]) -> None:
    if blocker := next((parent for parent in out.parents if parent.is_file()), None):
        raise UserError(f"{blocker} is a file, so out cannot be inside it")
    inputs = [path for path in (given, *trained_on) if path and path.exists()]
    for written in (out, out.parent / f"{out.stem}{NAMES_SUFFIX}"):
        if written.exists() and any(map(written.samefile, inputs)):
            raise UserError(f"{written} is the input itself or the run's data; choose another out")
    endings = (".onnx",) if command == "export" else FORMATS
    to_folder = command == "reconstruct" and given and given.is_dir()
    if not to_folder and (out.suffix.lower() not in endings or out.is_dir()):
        raise UserError(f"out={out} must be a file ending in {', '.join(endings)}")
