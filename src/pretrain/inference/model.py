"""A trained model, and the operations that both the command line and Python offer on it."""

import copy
import warnings
from collections.abc import Callable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pretrain.config.data import Reading
from pretrain.data.kinds.table import TableInputs
from pretrain.data.readers.cells import BLANKS
from pretrain.data.readers.sources import Source, as_source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.inference.saved_run import SavedRun
from pretrain.nets.stack import Network, Stack
from pretrain.seeding import seeded
from pretrain.training.fit import Fit
from pretrain.training.hardware import choose_device
from pretrain.training.outliers import outlier_scores, percentiles
from pretrain.training.tasks import Task

# A path, as `data.path` takes it; or a data frame or an array.
Data: TypeAlias = str | PathLike[str] | pd.DataFrame | np.ndarray | Source

BLAMED_COLUMNS = 3
FILLING_ROUNDS = 3


class Model:
    def __init__(
        self, run: SavedRun, device: str = "cpu", tell: Callable[[str], None] = warnings.warn
    ) -> None:
        """`tell` hears of skipped files and unseen categories."""
        self.tell = tell
        self.run, self.device = run, choose_device(device)
        self.preprocessing, self.classes = run.preprocessing, run.classes
        self._modules = nn.ModuleList(filter(None, (run.pretrained, run.network))).to(self.device)
        self._dtype = torch.float32

    @classmethod
    def from_fit(cls, fit: Fit, device: str = "cpu") -> "Model":
        """The model that training gave, without a folder."""
        return cls(SavedRun.from_fit(fit), device)

    def double(self) -> None:
        """Compute in float64 from now on."""
        self._dtype = torch.float64
        self._modules.double()

    @property
    def encoder(self) -> nn.Sequential:
        """A copy of the final stack, in evaluation mode. It takes what `inputs` returns."""
        return nn.Sequential(*copy.deepcopy(self._stack(pretrained=False))).eval()

    def inputs(self, data: Data) -> Tensor:
        """The rows as the network takes them."""
        return self._rows(self.read(data)).tensor()

    def predict(self, data: Data) -> pd.DataFrame:
        """`prediction`, and for classes a column `p(CLASS)` for each."""
        task, network = self.supervised()
        source = self.read(data)
        output = self._apply(network, source)
        decoded = task.decode(output).numpy()
        if self.classes is None:
            return _labelled(data, source, {"prediction": decoded})
        chances = zip(self.classes, output.softmax(1).numpy().T, strict=True)
        labels = np.array(self.classes, object)[decoded]
        return _labelled(data, source, {"prediction": labels, **{f"p({c})": p for c, p in chances}})

    def embed(self, data: Data, block: int | str = "top", pretrained: bool = False) -> np.ndarray:
        """Flat codes of a block (counted from 1), after fine-tuning unless `pretrained`."""
        encode = self.encoding(block, pretrained)
        return self._apply(lambda x: encode(x).flatten(1), self.read(data)).numpy()

    def outliers(self, data: Data) -> pd.DataFrame:
        """`score`, its `percentile` among training rows and, for tables, the worst `columns`."""
        source, model, reference = self.read(data), self.run.pretrained, self.run.reference
        rows = self._rows(source)
        blamed = {}
        if isinstance(self.preprocessing, TableInputs) and model.data_family.finds_outliers:
            scores, blamed["columns"] = self._score_and_blame(rows, self.preprocessing)
        else:
            scores = rows.map(lambda x: outlier_scores(model, reference["codes"], x).cpu()).tensor()
        ranks = percentiles(scores, reference["scores"])
        found = {"score": scores.numpy(), "percentile": ranks.numpy(), **blamed}
        return _labelled(data, source, found)

    def reconstruct(self, data: Data, blanks_only: bool = False) -> pd.DataFrame | np.ndarray:
        """The input, denoised and without gaps, in its own form and units."""
        source, inputs = self.read(data), self.preprocessing

        def rebuild(raw: Tensor) -> Tensor:
            rebuilt = inputs.invert(self.run.pretrained.data_family.reconstruct(self._prepare(raw)))
            if not isinstance(inputs, TableInputs):
                return rebuilt
            gaps = inputs.gaps(raw)
            # Each round starts from better guesses than the median.
            for _ in range(FILLING_ROUNDS * bool(gaps.any())):
                guess = self._prepare(torch.where(gaps, rebuilt, raw))
                rebuilt = inputs.invert(self.run.pretrained.data_family.reconstruct(guess))
            return torch.where(gaps, rebuilt, raw) if blanks_only else rebuilt

        parts = _arrays(self._values(source).map(rebuild))
        if isinstance(inputs, TableInputs) and isinstance(source.inputs, Table):
            rebuilt = inputs.frame(_joined(parts, len(source)))
            frame = _rewritten(source.inputs, rebuilt, blanks_only)
            return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame
        return _joined(map(source.in_own_form, parts), len(source))

    def sample(self, count: int = 64, seed: int = 0) -> pd.DataFrame | np.ndarray:
        """New rows from a generative family, in the data's units; images are channels first."""
        with seeded(seed, "sample"), torch.no_grad():
            sizes = [len(part) for part in torch.arange(count).split(256)]
            drawn = torch.cat([self.run.pretrained.data_family.sample(size) for size in sizes])
        values, inputs = self.preprocessing.invert(drawn).cpu().numpy(), self.preprocessing
        return (
            inputs.frame(values) if isinstance(inputs, TableInputs) and inputs.columns else values
        )

    def export(self, path: str | PathLike[str]) -> str:
        """Write the model as ONNX, check it, and return how its input is to be prepared."""
        from pretrain.inference.export import export_onnx

        return export_onnx(self.run, Path(path))

    def read(self, data: Data, reading: Reading | None = None) -> Source:
        return as_source(data, reading or Reading(), self.preprocessing.shape)

    def supervised(self) -> tuple[Task, Network]:
        if not (self.run.task and self.run.network):
            raise UserError(
                "this run saw no labels; fine-tune it with run init=RUN data.target=COLUMN"
            )
        return self.run.task, self.run.network

    def encoding(self, block: int | str, pretrained: bool) -> Callable[[Tensor], Tensor]:
        if block == "latent":
            model = self.run.pretrained
            family = list(model.families.values())[-1] if model.families else model.data_family
            return lambda x: family.latent(model.stack.part(0, family.span.start)(x))
        stack = self._stack(pretrained)
        if block != "top" and block not in range(1, len(stack) + 1):
            raise UserError(f"block={block}: the model has blocks 1 to {len(stack)}")
        return stack if block == "top" else stack.part(0, int(block))

    def _stack(self, pretrained: bool) -> Stack:
        return (
            self.run.pretrained if pretrained else self.run.network or self.run.pretrained
        ).stack

    def _prepare(self, values: Tensor) -> Tensor:
        return self.preprocessing(values).to(self._dtype)

    def _rows(self, source: Source) -> Rows:
        return self._values(source).map(self._prepare)

    def _values(self, source: Source) -> Rows:
        values = self.preprocessing.values(source)
        while source.notes:
            self.tell(source.notes.pop(0))
        return Rows(values, self.device)

    def _apply(self, function: Callable[[Tensor], Tensor], source: Source) -> Tensor:
        return torch.from_numpy(_joined(_arrays(self._rows(source).map(function)), len(source)))

    @torch.no_grad()
    def _score_and_blame(self, rows: Rows, inputs: TableInputs) -> tuple[Tensor, np.ndarray]:
        sizes = torch.tensor([1] * len(inputs.median) + list(inputs.category_sizes))
        owners = torch.repeat_interleave(sizes).to(self.device)
        scores, worst = [], []
        for x in rows.chunks():
            errors = self.run.pretrained.data_family.surprise(x)
            by_column = errors.new_zeros(len(x), len(sizes)).index_add(1, owners, errors)
            scores.append(errors.sum(1).cpu())
            worst.append(by_column.topk(min(BLAMED_COLUMNS, len(sizes))).indices.cpu())
        names = np.array(inputs.names, object)[torch.cat(worst).numpy()]
        return torch.cat(scores), np.array(list(map("; ".join, names.tolist())), object)


@torch.no_grad()
def _arrays(rows: Rows) -> Iterator[np.ndarray]:
    for x in rows.chunks():
        yield x.cpu().numpy()


def _joined(parts: Iterator[np.ndarray], rows: int) -> np.ndarray:
    """Unlike a concatenation, this never holds the result twice."""
    first = next(parts)
    whole, start = np.empty((rows, *first.shape[1:]), first.dtype), 0
    for part in chain([first], parts):
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def _labelled(data: Data, source: Source, columns: dict[str, Any]) -> pd.DataFrame:
    """With what tells the rows apart: the images' files, or a data frame's index."""
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.DataFrame(({"file": source.files} if source.files else {}) | columns, index)


def _rewritten(table: Table, rebuilt: pd.DataFrame, blanks_only: bool) -> pd.DataFrame:
    """The table with its input columns replaced, or only their gaps; other cells stay as typed."""
    frame = table.frame.copy()
    for name, column in rebuilt.set_axis(frame.index).items():
        given = frame[table.find(name)]
        if column.dtype.kind == "M" and ":" not in "".join(table.text(name)[:100]):
            column = column.dt.round("D")
        if blanks_only:
            category = column.dtype.kind not in "fM"
            gaps = table.text(name).isin(BLANKS).to_numpy() if category else table.gaps(name)
            if not category and given.dtype.kind == "O":
                column = _as_typed(column, table, name)
            column = (
                given.astype(object).mask(gaps, column).infer_objects() if gaps.any() else given
            )
        frame[table.find(name)] = column
    return frame.reset_index(drop=True)


def _as_typed(column: pd.Series, table: Table, name: str) -> pd.Series:
    """Numbers or dates, written as the table writes its own."""
    if column.dtype.kind == "M":
        layout = table.date_formats[name]
        return column.dt.strftime(layout) if "%" in layout else column.astype(str)
    return column.map(repr).str.replace(".", "," if table.decimal == "comma" else ".")
