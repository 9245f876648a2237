"""What each `auto` stands for. The rules see the kind and the size of the data, never its name."""

import math

from pretrain.config.net import NetConfig
from pretrain.config.run import RunConfig
from pretrain.config.stages import StageConfig
from pretrain.data.batches import steps_per_epoch
from pretrain.data.dataset import Dataset
from pretrain.nets.blocks import Dense
from pretrain.nets.stack import block_class
from pretrain.training.job import count_steps

CONV_WIDTHS = [32, 64, 128, 256, 256]
# Maps at least this many pixels across get 5×5 kernels.
WIDE_KERNEL_SIDE = 12
# lr · weight_decay · steps: how often a weight is forgotten over a stage at the peak rate.
DECAY_LIFETIMES = 8
MAX_DECAY_PER_STEP = 0.02


def default_net(net: NetConfig, data: Dataset) -> NetConfig:
    shape = data.preprocessing.shape
    if net.block == "auto":
        net = net.but(block="conv" if data.images else "dense")
    spatial = data.images and not issubclass(block_class(net.block), Dense)
    side = min(shape[1:]) if spatial else 0
    if net.widths == "auto" and not spatial:
        net = net.but(widths=[512, 512] if math.prod(shape) > 256 else [256, 256])
    elif net.widths == "auto":
        # Blocks that halve the maps while they are more than 2 pixels across.
        depth = sum(side >> k > 2 for k in range(len(CONV_WIDTHS)))
        net = net.but(widths=CONV_WIDTHS[:depth]) if depth else net.but(widths=[32], pool=1)
    if net.kernel == "auto":
        net = net.but(
            kernel=[5 if side >> k >= WIDE_KERNEL_SIDE else 3 for k in range(len(net.widths))]
        )
    return net.but(batch_norm=spatial) if net.batch_norm == "auto" else net


def default_stage(settings: StageConfig, rows: int, images: bool) -> StageConfig:
    """About effort · √rows steps: many passes over a few rows, and at least one over many."""
    # A table's steps are cheap.
    effort = (4 if images else 10) if settings.effort == "auto" else settings.effort
    settings = settings.but(effort=float(effort))
    if settings.epochs == "auto" and settings.steps:
        # Just short, since a fraction of a step is rounded up.
        epochs = (settings.steps - 0.25) / steps_per_epoch(rows, settings.batch_size)
        settings = settings.but(epochs=epochs)
    elif settings.epochs == "auto":
        epochs = effort * math.sqrt(rows) / steps_per_epoch(rows, settings.batch_size)
        settings = settings.but(epochs=float(max(1, round(epochs))))
    if settings.weight_decay == "auto":
        per_step = min(MAX_DECAY_PER_STEP, DECAY_LIFETIMES / count_steps(settings, rows))
        settings = settings.but(weight_decay=_rounded(per_step / settings.lr))
    return settings


def default_finetune(config: RunConfig, labels: int, images: bool) -> StageConfig:
    settings = config.finetune
    if settings.input_noise == "auto":
        settings = settings.but(
            input_noise=0.0 if images else _rounded(min(0.3, 3 / math.sqrt(labels)))
        )
    if settings.encoder_lr == "auto":
        settings = settings.but(encoder_lr=_encoder_lr(config, labels, images))
    return default_stage(settings, labels, images)


def _encoder_lr(config: RunConfig, labels: int, images: bool) -> float:
    lr, least = config.finetune.lr, config.finetune.encoder_share
    if not (config.pretraining_stages or config.init):
        return lr
    if least == "auto":
        # On images, a pretrained stack gains as much from a high rate as the control does.
        least = 1 if images else 0.2
    # A few labels soon overwrite what a stack has learned; many can improve on it.
    share = max(least, (labels / (2500 if images else 1000)) ** 2)
    return _rounded(share * lr) if share < 1 else lr


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
