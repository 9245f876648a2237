"""The rows that a stage trains on: augmented, and passed through the blocks that stay fixed."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.data.rows import GPU_SHARE, Rows
from pretrain.nets.stack import Stack
from pretrain.training.hardware import autocast, memory_bytes

MAX_STORED_BYTES = 2**28
CALIBRATION_ROWS = 2000


def augmented(
    rows: Rows, config: RunConfig, data: Dataset, generator: torch.Generator | None
) -> Rows:
    """The rows under the run's `hints`, drawn anew whenever they are read."""
    if not config.hints.active:
        return rows
    return rows.map(partial(data.preprocessing.augment, hints=config.hints, generator=generator))


def codes(rows: Rows, below: Stack, precision: str = "fp32", store: bool = False) -> Rows:
    """The output of fixed blocks; with `store`, computed once if it is small enough to keep."""
    if not len(below):
        return rows

    @torch.no_grad()
    def encode(x: Tensor) -> Tensor:
        with autocast(precision, rows.device):
            return below(x)

    size = len(rows) * math.prod(below.out_shape) * (2 if precision == "bf16" else 4)
    room = MAX_STORED_BYTES if rows.device.type == "cpu" else GPU_SHARE * memory_bytes(rows.device)
    rows = rows.map(encode)
    return (rows.stored() if store and size <= room else rows).map(Tensor.float)


@torch.no_grad()
def calibrate_norms(blocks: nn.Module, rows: Rows, neutral: bool = False) -> None:
    """Replace running statistics gathered under noise and augmentation by those of clean rows.

    With `neutral`, each norm's scale and bias then undo it.
    """
    torch.optim.swa_utils.update_bn(rows.spaced(CALIBRATION_ROWS).chunks(250), blocks)
    blocks.eval()
    for norm in blocks.modules():
        if neutral and isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            assert norm.running_mean is not None and norm.running_var is not None
            norm.weight.copy_((norm.running_var + norm.eps).sqrt())
            norm.bias.copy_(norm.running_mean)


@torch.no_grad()
def raise_small_norm_scales(blocks: nn.Module) -> None:
    """Raise each batch norm's scale to at least 1, the value that it is initialised with.

    After `calibrate_norms(neutral=True)`, the scale is the unit's own standard deviation. Where
    that is small, the signal shrinks in each block, and fine-tuning a deep stack stalls.
    """
    for norm in blocks.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            norm.weight.clamp_(min=1)
