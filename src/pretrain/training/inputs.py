"""The rows that a stage trains on: hinted, and passed through the blocks that stay fixed."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from pretrain.config import RunConfig
from pretrain.data.hints import apply_hints
from pretrain.data.rows import Rows
from pretrain.nets.stack import Stack
from pretrain.seeding import stream
from pretrain.training.loop import Place

MAX_STORED_BYTES = 2**28
CALIBRATION_ROWS = 2000


def uses_hints(config: RunConfig, place: Place) -> bool:
    return config.hints.active and getattr(config, place.section).hints


def hinted(rows: Rows, config: RunConfig, place: Place, purpose: str) -> Rows:
    if not uses_hints(config, place):
        return rows
    generator = stream(config.seed, place.section, place.block, purpose, device=config.device)
    return rows.map(partial(apply_hints, hints=config.hints, generator=generator))


def codes(rows: Rows, below: Stack, store: bool = False) -> Rows:
    """The output of fixed blocks; with `store`, computed once if it is small enough to keep."""
    if not len(below):
        return rows

    @torch.no_grad()
    def encode(x: Tensor) -> Tensor:
        return below(x)

    small = len(rows) * math.prod(below.out_shape) * 4 <= MAX_STORED_BYTES
    return rows.map(encode).stored() if store and small else rows.map(encode)


@torch.no_grad()
def calibrate_norms(blocks: nn.Module, rows: Rows, neutral: bool = False) -> None:
    """Replace running statistics gathered under noise and hints by those of clean ones.

    With `neutral`, each norm's scale and bias then undo it.
    """
    torch.optim.swa_utils.update_bn(rows.spaced(CALIBRATION_ROWS).chunks(250), blocks)
    blocks.eval()
    for norm in blocks.modules():
        if neutral and isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            assert norm.running_mean is not None and norm.running_var is not None
            norm.weight.copy_((norm.running_var + norm.eps).sqrt())
            norm.bias.copy_(norm.running_mean)
