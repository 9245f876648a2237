"""A model as ONNX, with its preprocessing inside the graph."""

import copy
import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pretrain.data.kinds import Inputs
from pretrain.errors import RunFailed, UserError, one_line
from pretrain.folders import write
from pretrain.inference.saved_run import SavedRun
from pretrain.inference.scale import example_values
from pretrain.inference.tables import as_table
from pretrain.training.tasks import Classification

# Of the largest output, by which onnxruntime may differ from torch.
TOLERANCE = 1e-3
# The most that rounding an input to float32 may change the scaled value.
ROUNDING = 1e-4
CHECKED_ROWS = 17


class Exported(nn.Module):
    """From rows in their own units to what `predict` and `embed` give."""

    def __init__(self, run: SavedRun) -> None:
        super().__init__()
        self.preprocessing, self.task = run.preprocessing, run.task
        self.stack, self.network = copy.deepcopy((run.final_stack, run.network))
        self.names = ["code"]
        if run.network:
            self.names.insert(0, "probabilities" if run.classes else "prediction")

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        x = self.preprocessing(values)
        code = self.stack.features(x)
        if not (self.network and self.task):
            return (code,)
        if isinstance(self.task, Classification):
            return self.task.probabilities(self.network(x)), code
        return self.task.decode(self.network(x)), code


def export_onnx(run: SavedRun, path: Path) -> str:
    """Write the file if it passes the check, and return the instructions for its input."""
    run.require_own_values("be exported")
    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise UserError("export needs two more packages: pip install onnxscript onnxruntime")
    module, values = Exported(run).cpu().float().eval(), _examples(run.preprocessing)
    dtype = _input_type(run.preprocessing, values)
    instructions = _instructions(run, dtype, module.names)

    program = _trace(module, values[:3].to(dtype))
    program.model.doc_string = instructions
    program.model.metadata_props["classes"] = json.dumps(run.classes)
    program.model.metadata_props["preprocessing"] = run.preprocessing.model_dump_json()
    content = program.model_proto.SerializeToString()
    _check(content, module, values, dtype)
    write(path, content)
    return instructions


def _examples(inputs: Inputs) -> Tensor:
    values = example_values(inputs, CHECKED_ROWS)
    if as_table(inputs):
        values[1, 0] = torch.nan
    return values


def _input_type(inputs: Inputs, values: Tensor) -> torch.dtype:
    """float32, unless it is too coarse for a column that varies little for its size."""
    change = (inputs(values.float()) - inputs(values)).abs().max()
    return torch.float32 if change <= ROUNDING else torch.float64


def _trace(module: Exported, values: Tensor) -> Any:
    # The exporter warns about its own internals, and the check afterwards is what counts.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module,
                (values,),
                input_names=["input"],
                output_names=module.names,
                dynamic_shapes=({0: "rows"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = one_line(error.__cause__ or error)[:160]
        raise UserError(f"this model cannot be exported: ONNX lacks a step ({reason})") from error
    # Each node notes the lines that made it, with the paths of their source files.
    for graph in (program.model.graph, *program.model.functions.values()):
        for node in graph.all_nodes():
            node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    return program


@torch.no_grad()
def _check(content: bytes, module: Exported, values: Tensor, dtype: torch.dtype) -> None:
    """torch gets the values unrounded, as `predict` does, and onnxruntime as a user would give."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for rows in (values[:1], values):
        outputs = session.run(None, {"input": rows.to(dtype).numpy()})
        for found, expected in zip(outputs, module(rows), strict=True):
            limit = TOLERANCE * max(1, expected.abs().max().item())
            if not np.abs(found - expected.numpy()).max() <= limit:
                raise RunFailed("onnxruntime and predict disagree, so the model was not written")


def _instructions(run: SavedRun, dtype: torch.dtype, outputs: list[str]) -> str:
    inputs, number = run.preprocessing, str(dtype).removeprefix("torch.")
    if table := as_table(inputs):
        lines = [f"input: {number} (rows, {len(table.names)}), unscaled, NaN for a gap; columns:"]
        for name, kind in table.columns.items():
            meaning = "days since 1970-01-01" if kind == "date" else "the number"
            if name in table.categories:
                meaning = f"the position, from 0, in {table.categories[name]}"
            lines.append(f"  {name}: {meaning}")
        if not table.columns:
            lines.append("  those of the training array, in order")
    else:
        low, high = (inputs.invert(torch.full((1, *inputs.shape), end)) for end in inputs.bounds)
        lines = [
            f"input: {number} (rows, {', '.join(map(str, inputs.shape))}), channels first, "
            f"unscaled, from {low.min():g} to {high.max():g}"
        ]
    lines.append(f"outputs: {', '.join(outputs)}")
    if run.classes:
        lines.append(f"classes, in order: {run.classes}")
    return "\n".join(lines)
