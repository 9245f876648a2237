"""A trained model, and the operations that both the command line and Python offer on it."""

import copy
import warnings
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pretrain.config.data import Reading
from pretrain.data.backbones.features import extracting
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.inference import labelling, scale, tables
from pretrain.inference.chunks import collect, evaluating
from pretrain.inference.outliers import score_outliers
from pretrain.inference.saved_run import SavedRun
from pretrain.seeding import seeded
from pretrain.training.fit import Fit
from pretrain.training.hardware import choose_device

SAMPLED_AT_ONCE = 256


class Model:
    """A trained model, as `pretrain.load` and the results of `pretrain.run` give it.

    Its methods take `data` in any form that training takes: a path, a data frame, an array, a
    tensor or a list of sentences. They give a result for each row, in order. Most refuse data on
    another scale than the training data's, unless they are given `check_scale=False`.

    Attributes:
        classes: The class labels as text, or None for regression and for a run without labels.
        tell: Called with each warning about the data, such as a category that training never saw.
    """

    def __init__(
        self, run: SavedRun, device: str = "cpu", tell: Callable[[str], None] = warnings.warn
    ) -> None:
        self.run, self.device, self.tell = run, choose_device(device), tell
        self.preprocessing, self.classes = run.preprocessing, run.classes
        self._modules = nn.ModuleList(filter(None, (run.pretrained, run.network))).to(self.device)
        self._dtype = torch.float32

    @classmethod
    def from_fit(cls, fit: Fit, device: str = "cpu") -> Self:
        """Return the model that `fit` holds, on `device`. No folder is needed."""
        return cls(SavedRun.from_fit(fit), device)

    def double(self) -> None:
        """Compute in float64 from now on."""
        self._dtype = torch.float64
        self._modules.double()

    @property
    def encoder(self) -> nn.Sequential:
        """A copy of the final stack, in evaluation mode. It takes what `inputs` returns."""
        return nn.Sequential(*copy.deepcopy(self.run.final_stack)).eval()

    def read(self, data: Any, **keys: Any) -> Source:
        """Read `data` once, for any of the other methods.

        Args:
            data: The rows.
            **keys: How to read them, as under `data.` on the command line: `decimal="comma"`.

        Returns:
            An object that the other methods take as their `data`.
        """
        return self.preprocessing.read(data, Reading.parse(keys, under="data."))

    def inputs(self, data: Any, *, check_scale: bool = True) -> Tensor:
        """Return the rows of `data` as the network takes them: one tensor, scaled and encoded."""
        return self._rows(self.read(data), check_scale).tensor()

    def predict(self, data: Any, *, check_scale: bool = True) -> pd.DataFrame:
        """Predict the target of each row of `data`.

        Returns:
            A frame with `prediction`, a label or a number in the target's units; for classes, a
            column `p(CLASS)` for each; and then the id columns of `data`.
        """
        task, network = self.run.task, self.run.network
        if not (task and network):
            raise UserError(
                "this run saw no labels; fine-tune it with run init=RUN data.target=COLUMN"
            )
        source = self.read(data)
        output = torch.from_numpy(collect(self._rows(source, check_scale).map(network)))
        columns = labelling.predictions(task, self.classes, output)
        return labelling.labelled(columns, self.preprocessing, source, data)

    def embed(
        self,
        data: Any,
        block: int | str = "top",
        pretrained: bool = False,
        *,
        check_scale: bool = True,
    ) -> np.ndarray:
        """Compute the code of each row of `data`.

        Args:
            data: The rows.
            block: "top" for what the head sees, a block's number from 1, or "latent" for a VAE.
            pretrained: Whether to use the stack from before fine-tuning.
            check_scale: Whether to refuse data on another scale.

        Returns:
            An array of (rows, features).
        """
        encode, rows = self.run.encoder(block, pretrained), self._rows(self.read(data), check_scale)
        return collect(rows.map(encode))

    def outliers(self, data: Any) -> pd.DataFrame:
        """Score how unusual each row of `data` is. Data on any scale is taken.

        Returns:
            A frame with `score`, its `percentile` among training rows, for a table the `columns`
            most to blame, and then the id columns of `data`.
        """
        source = self.read(data)
        columns = score_outliers(self.run, source, self._rows(source, check_scale=False))
        return labelling.labelled(columns, self.preprocessing, source, data)

    def reconstruct(
        self, data: Any, blanks_only: bool = False, *, check_scale: bool = True
    ) -> pd.DataFrame | np.ndarray:
        """Denoise the rows of `data` and fill their gaps.

        Args:
            data: The rows.
            blanks_only: Whether to leave every cell of a table that has a value as it is.
            check_scale: Whether to refuse data on another scale.

        Returns:
            A frame for a table and otherwise an array, in the form and units of `data`.
        """
        self.run.require_own_values("reconstruct")
        source, inputs = self.read(data), self.preprocessing
        values, family = self._values(source, check_scale), self.run.pretrained.data_family

        def rebuild(batch: Tensor) -> Tensor:
            return inputs.invert(family.reconstruct(self._prepare(batch)))

        filled = values.map(lambda x: tables.with_gaps_filled(inputs, rebuild, x, blanks_only))
        if not isinstance(source.inputs, Table):
            return collect(filled, source.in_own_form)
        frame = tables.rewritten(source.inputs, tables.named(inputs, collect(filled)), blanks_only)
        return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame

    def sample(self, count: int = 64, seed: int = 0) -> pd.DataFrame | np.ndarray:
        """Draw `count` new rows from a generative family. The same `seed` gives the same rows.

        Returns:
            A frame for a table and otherwise an array, channels first, in the data's units.
        """
        self.run.require_own_values("sample")
        family, inputs = self.run.pretrained.data_family, self.preprocessing
        with evaluating(self.device), seeded(seed, "sample"):
            parts = torch.arange(count).split(SAMPLED_AT_ONCE)
            drawn = torch.cat([family.sample(len(part)) for part in parts])
        values = inputs.invert(drawn).cpu().numpy()
        return tables.named(inputs, values) if inputs.columns else values

    def export(self, path: str | PathLike[str]) -> str:
        """Write the model to `path` as ONNX, once onnxruntime has given the same answers.

        Returns:
            How to lay out the input, in words.
        """
        from pretrain.inference.export import export_onnx

        return export_onnx(self.run, Path(path))

    def _values(self, source: Source, check_scale: bool) -> Rows:
        """The rows in their own units. Whatever the user should know of them is told once."""
        with extracting(self.device, download=False):
            values = Rows(self.preprocessing.values(source), self.device)
        doubts = scale.check_scale(self.run, values, source.origin) if check_scale else []
        messages = [*source.notes, *source.warnings, *doubts]
        source.notes, source.warnings = [], []
        for message in messages:
            self.tell(message)
        return values

    def _prepare(self, values: Tensor) -> Tensor:
        x = self.preprocessing(values)
        # Token ids stay whole numbers.
        return x.to(self._dtype) if x.is_floating_point() else x

    def _rows(self, source: Source, check_scale: bool) -> Rows:
        return self._values(source, check_scale).map(self._prepare)
