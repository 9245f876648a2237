"""The commands that use a saved run: read the input, ask the model, write the answer."""

from pathlib import Path

import numpy as np
import pandas as pd

from pretrain.config import UseConfig
from pretrain.data.table import Table
from pretrain.errors import UserError, say
from pretrain.folders import claim
from pretrain.saved.model import Model
from pretrain.saved.reader import open_run
from pretrain.saved.writers import ARRAYS, TABLES, write_images, write_result

USUAL_NAMES = {
    "predict": "predictions.csv",
    "embed": "codes.npy",
    "outliers": "scores.csv",
    "export": "model.onnx",
}


def use(command: str, config: UseConfig) -> None:
    path = config.data.path
    if path is None and command not in ("sample", "export"):
        raise UserError(f"{command} needs data.path, the file or folder to read")
    _check_out(command, config)
    model = Model(open_run(config.model, config.imports), config.device)
    if command == "export":
        out = _out(command, config, USUAL_NAMES[command])
        for line in model.export(out).split("\n"):
            say(line)
        say(f"Checked against onnxruntime and saved in {out}")
        return
    if command == "sample":
        result = model.sample(config.count, config.seed)
        out = _out(
            command, config, "samples.csv" if isinstance(result, pd.DataFrame) else "samples.npy"
        )
        write_result(out, result)
    else:
        assert path
        result, out = _answer(command, config, model, path)
    say(f"Saved {len(result):,} rows in {out}")


def _answer(
    command: str, config: UseConfig, model: Model, path: Path
) -> tuple[pd.DataFrame | np.ndarray, Path]:
    source = model.read(path, config.data)
    source.announced = True
    options = {"embed": (config.block, config.pretrained), "reconstruct": (config.blanks_only,)}
    result = getattr(model, command)(source, *options.get(command, ()))
    for note in source.notes:
        say(note)
    if command != "reconstruct":
        out = _out(command, config, USUAL_NAMES[command])
        if source.files and command == "embed" and out.suffix.lower() in TABLES:
            result = (
                pd.DataFrame(result, source.files).rename(columns=str).reset_index(names="file")
            )
        write_result(out, result)
        return result, out
    suffix = path.suffix.lower() if path.suffix.lower() in (*TABLES, *ARRAYS) else ".csv"
    out = _out(command, config, "clean" if source.files else f"clean{suffix}")
    if source.files and out.suffix.lower() not in (*TABLES, *ARRAYS):
        write_images(out, result, source.files)
    else:
        write_result(out, result, source.inputs if isinstance(source.inputs, Table) else None)
    return result, out


def _check_out(command: str, config: UseConfig) -> None:
    out, path = config.out, config.data.path
    if out is None:
        return
    if path and out.exists() and path.exists() and out.samefile(path):
        raise UserError(f"out={out} is the input itself; choose another name")
    endings = (".onnx",) if command == "export" else (*TABLES, *ARRAYS)
    to_folder = command == "reconstruct" and path and path.is_dir()
    if not to_folder and (out.suffix.lower() not in endings or out.is_dir()):
        raise UserError(f"out={out} must be a file ending in {', '.join(endings)}")


def _out(command: str, config: UseConfig, usual_name: str) -> Path:
    if config.out is None:
        return claim(None, command) / usual_name
    config.out.parent.mkdir(parents=True, exist_ok=True)
    return config.out
