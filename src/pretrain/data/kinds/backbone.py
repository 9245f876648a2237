"""The features of a frozen backbone, which a network takes as a table of numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from pretrain.config.data import DataConfig
from pretrain.data.backbones import encoders, hub
from pretrain.data.backbones.features import Backbone, extraction
from pretrain.data.kinds.image import check_finite
from pretrain.data.kinds.table import TableInputs
from pretrain.data.readers.base import BYTE_WHITE, Form, Source
from pretrain.data.readers.image_files import read_header
from pretrain.data.rows import Rows
from pretrain.errors import UserError

# The size of image files is judged from about this many.
SURVEY = 20


class BackboneInputs(TableInputs):
    """The backbone is preprocessing and not a block, so that the random control gets it too."""

    backbone: Backbone

    reads_values = False

    @classmethod
    def fit_with(
        cls, config: DataConfig, source: Source, columns: Mapping[str, Any], train: np.ndarray
    ) -> Self:
        """Find `config.backbone`, and fit the scaling of its features on the rows `train`."""
        backbone = _choose_backbone(config, source, columns, train)
        features = Source(source.origin, backbone.features(source).values, source.annotations)
        return cls(**TableInputs.fit(features, {}, train).model_dump(), backbone=backbone)

    def values(self, source: Source) -> np.ndarray:
        backbone = self.backbone
        note = f"inputs: features of {Path(backbone.name).name}, revision {backbone.revision[:8]}"
        if backbone.takes == "image":
            note += f", at {backbone.size} pixels"
        if note not in source.notes:
            source.notes.append(note)
        values, cut = backbone.features(source)
        if cut:
            source.notes.append(
                f"{source.origin}: {cut:,} of {len(values):,} rows were cut "
                "(to data.max_tokens, or to the backbone's own limit)"
            )
        return values

    @property
    def form(self) -> Form:
        return self.backbone.form or Form("text")

    @property
    def names(self) -> list[str]:
        return [f"feature {k + 1}" for k in range(self.shape[0])]

    @property
    def quantities(self) -> int:
        return 0


def _choose_backbone(
    config: DataConfig, source: Source, columns: Mapping[str, Any], train: np.ndarray
) -> Backbone:
    assert config.backbone
    kind = "text" if "text" in columns.values() else source.kind
    if kind not in ("image", "text"):
        raise UserError(f"a backbone takes images or text, and {source.origin} holds neither")
    name, revision = hub.find(config.backbone, extraction.get().download)
    folder = hub.locate(name, revision)
    if encoders.kind_of(folder) != kind:
        wanted = "a text model of transformers" if kind == "text" else "an image model of timm"
        raise UserError(f"{source.origin} needs {wanted}, and {config.backbone} is none")
    known = {"name": name, "revision": revision, "takes": kind}
    if kind == "text":
        return Backbone.parse(known | {"size": config.max_tokens, "column": next(iter(columns))})
    size = config.backbone_size or encoders.default_side(folder, _longest_side(source))
    return Backbone.parse(
        known | {"size": size, "form": source.form, "shades": _shades(source, train)}
    )


def _longest_side(source: Source) -> int:
    assert isinstance(source.inputs, np.ndarray)
    if not source.originals:
        return max(source.inputs.shape[2:])
    headers = map(read_header, source.originals[:: max(1, len(source) // SURVEY)])
    return int(np.median([max(header.height, header.width) for header in headers]))


def _shades(source: Source, train: np.ndarray) -> tuple[float, float]:
    """The values that the backbone sees as black and white."""
    assert isinstance(source.inputs, np.ndarray)
    if source.originals and source.white == BYTE_WHITE:
        return 0, BYTE_WHITE
    check_finite(source.inputs, source.origin)
    chunks = Rows(source.inputs).select(torch.from_numpy(train)).chunks()
    low, high = torch.cat([torch.stack(x.aminmax()) for x in chunks]).aminmax()
    black = min(0, low.item())
    return black, max(high.item(), black + 1e-6)
