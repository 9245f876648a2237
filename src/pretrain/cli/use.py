"""The commands that use a saved run: read the input, ask the model, write the answer."""

from pathlib import Path

import numpy as np
import pandas as pd

from pretrain.config.use import UseConfig
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.errors import UserError, say
from pretrain.folders import claim
from pretrain.inference.model import Model
from pretrain.inference.reader import open_run
from pretrain.inference.writers import ARRAYS, TABLES, write_images, write_result

FORMATS = (*TABLES, *ARRAYS)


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
        for line in model.export(path := out("model.onnx")).split("\n"):
            say(line)
        say(f"Checked against onnxruntime and saved in {path}")
        return
    if command == "sample":
        result = model.sample(config.count, config.seed)
        path = out("samples.csv" if isinstance(result, pd.DataFrame) else "samples.npy")
        write_result(path, result)
    else:
        assert config.data.path
        source = model.read(config.data.path, config.data)
        result, default_name = _answer(command, config, model, source)
        _write(path := out(default_name), result, source, rebuilt=command == "reconstruct")
    say(f"Saved {len(result):,} rows in {path}")


def _answer(
    command: str, config: UseConfig, model: Model, source: Source
) -> tuple[pd.DataFrame | np.ndarray, str]:
    """The result, and its file's name if the user gave none."""
    if command == "predict":
        return model.predict(source), "predictions.csv"
    if command == "embed":
        return model.embed(source, config.block, config.pretrained), "codes.npy"
    if command == "outliers":
        return model.outliers(source), "scores.csv"
    suffix = Path(source.origin).suffix.lower()
    ending = "" if source.files else suffix if suffix in FORMATS else ".csv"
    return model.reconstruct(source, config.blanks_only), f"clean{ending}"


def _write(path: Path, result: pd.DataFrame | np.ndarray, source: Source, rebuilt: bool) -> None:
    if source.files and isinstance(result, np.ndarray):
        if path.suffix.lower() not in FORMATS:
            write_images(path, result, source.files)
            return
        # An array has no place for the files' names.
        write_result(path.with_suffix(".files.csv"), pd.DataFrame({"file": source.files}))
    write_result(
        path, result, source.inputs if rebuilt and isinstance(source.inputs, Table) else None
    )


def _check_out(command: str, out: Path, given: Path | None, trained_on: list[Path]) -> None:
    for path in filter(None, (given, *trained_on)):
        if out.exists() and path.exists() and out.samefile(path):
            raise UserError(f"out={out} is the input itself or the run's data; choose another name")
    if blocker := next((parent for parent in out.parents if parent.is_file()), None):
        raise UserError(f"{blocker} is a file, so out cannot be inside it")
    endings = (".onnx",) if command == "export" else FORMATS
    to_folder = command == "reconstruct" and given and given.is_dir()
    if not to_folder and (out.suffix.lower() not in endings or out.is_dir()):
        raise UserError(f"out={out} must be a file ending in {', '.join(endings)}")
