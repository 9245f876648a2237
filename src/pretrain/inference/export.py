"""A model as ONNX, with its preprocessing inside the graph."""

import copy
import importlib.util
import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pretrain.data.kinds import Preprocessing
from pretrain.data.kinds.table import TableInputs
from pretrain.errors import RunFailed, UserError
from pretrain.folders import write
from pretrain.inference.saved_run import SavedRun
from pretrain.seeding import stream

TOLERANCE = 1e-3


class Exported(nn.Module):
    def __init__(self, run: SavedRun) -> None:
        super().__init__()
        self.preprocessing, self.task, self.classify = (
            run.preprocessing,
            run.task,
            bool(run.classes),
        )
        self.stack = copy.deepcopy((run.network or run.pretrained).stack).cpu().float()
        self.head = run.network and copy.deepcopy(run.network.head).cpu().float()
        self.names = ["code"]
        if run.network:
            self.names.insert(0, "probabilities" if run.classes else "prediction")

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        code = self.stack(self.preprocessing(values)).flatten(1)
        if not (self.head and self.task):
            return (code,)
        output = self.head(code)
        return output.softmax(1) if self.classify else self.task.decode(output), code


def export_onnx(run: SavedRun, path: Path) -> str:
    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise UserError("export needs two more packages: pip install onnxscript onnxruntime")
    import onnxruntime

    module = Exported(run).eval()
    # The exporter warns about its own internals, and the check below is what counts.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (_examples(run.preprocessing, 3),),
            input_names=["input"],
            output_names=module.names,
            dynamic_shapes=({0: "rows"},),
            verbose=False,
        )
    assert program
    instructions = _instructions(run, module.names)
    program.model.doc_string = instructions
    program.model.metadata_props["classes"] = json.dumps(run.classes)
    program.model.metadata_props["preprocessing"] = run.preprocessing.model_dump_json()
    content = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for count in (1, 17):
        values = _examples(run.preprocessing, count)
        for found, expected in zip(
            session.run(None, {"input": values.numpy()}), module(values), strict=True
        ):
            limit = TOLERANCE * max(1, expected.abs().max().item())
            if not np.abs(found - expected.detach().numpy()).max() <= limit:
                raise RunFailed(
                    "onnxruntime and torch disagree on this model, so it was not written"
                )
    write(path, content)
    return instructions


def _examples(inputs: Preprocessing, count: int) -> Tensor:
    low, high = inputs.bounds
    values = inputs.invert(
        low + (high - low) * torch.rand(count, *inputs.shape, generator=stream(0, "export"))
    )
    if isinstance(inputs, TableInputs):
        values[-1, 0] = torch.nan
    return values.float()


def _instructions(run: SavedRun, outputs: list[str]) -> str:
    inputs = run.preprocessing
    if isinstance(inputs, TableInputs):
        lines = [f"input: float32 (rows, {len(inputs.names)}), unscaled, NaN for a gap; columns:"]
        for name in inputs.columns:
            meaning = "days since 1970-01-01" if inputs.columns[name] == "date" else "the number"
            if name in inputs.categories:
                meaning = f"the position, from 0, in {inputs.categories[name]}"
            lines.append(f"  {name}: {meaning}")
        lines += ["  those of the training array, in order"] * (not inputs.columns)
    else:
        low, high = inputs.invert(torch.tensor(inputs.bounds)).tolist()
        shape = ", ".join(map(str, inputs.shape))
        lines = [f"input: float32 (rows, {shape}), channels first, pixels from {low:g} to {high:g}"]
    lines.append(f"outputs: {', '.join(outputs)}")
    if run.classes:
        lines.append(f"classes, in order: {run.classes}")
    return "\n".join(lines)
