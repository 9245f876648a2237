"""One class for each kind of input: fitted on training rows, and saved as JSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pretrain.config.data import DataConfig
from pretrain.data.kinds.base import Inputs
from pretrain.data.kinds.image import ImageInputs
from pretrain.data.kinds.signal import SignalInputs
from pretrain.data.kinds.table import TableInputs
from pretrain.data.kinds.text import TextInputs
from pretrain.data.readers.sources import Source
from pretrain.errors import UserError

__all__ = ["Inputs", "fit_inputs", "parse_inputs"]

KINDS: dict[str, Any] = {
    "table": TableInputs,
    "image": ImageInputs,
    "signal": SignalInputs,
    "text": TextInputs,
}


def fit_inputs(
    source: Source, config: DataConfig, columns: Mapping[str, Any], pool: np.ndarray
) -> Inputs:
    """Choose the kind of `source`, and fit it on the rows at the positions `pool`."""
    if config.backbone:
        return _backbone_inputs().fit_with(config, source, columns, pool)
    kind = source.kind if config.kind == "auto" else config.kind
    if kind == "text" or "text" in columns.values():
        return TextInputs.fit(source, columns, pool, config.max_tokens)
    if kind == "image" and source.kind != "image":
        raise UserError(f"{source.origin} is a table; save its images as an array or in a folder")
    return KINDS[kind].fit(source, columns, pool)


def parse_inputs(saved: Mapping[str, Any]) -> Inputs:
    """The inverse of `Inputs.model_dump`. Raises `ValueError` or `KeyError` if it is damaged."""
    if saved["kind"] == "images":
        # Version 0.2.0, which brought every image file to 8 bits.
        saved = {**saved, "kind": "image", "eight_bit": True}
    if "backbone" in saved:
        return _backbone_inputs().model_validate(saved)
    return KINDS[saved["kind"]].model_validate(saved)


def _backbone_inputs() -> Any:
    """Imported late, because `data.backbones` builds on the other kinds of this package."""
    from pretrain.data.kinds.backbone import BackboneInputs

    return BackboneInputs
