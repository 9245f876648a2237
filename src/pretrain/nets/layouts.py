"""What the `auto` keys under `net` stand for in a stack of plain blocks."""

import math

from pretrain.config.net import NetConfig

CONV_WIDTHS = [32, 64, 128, 256, 256]
# A signal's maps shrink along one axis only, so wide upper blocks cost much; they gain nothing.
SIGNAL_WIDTHS = [32, 64, 64, 64, 64]
# Maps at least this many pixels across get 5×5 kernels.
WIDE_KERNEL_SIDE = 12


def dense_layout(net: NetConfig, shape: tuple[int, ...]) -> NetConfig:
    widths = [512, 512] if math.prod(shape) > 256 else [256, 256]
    return net.fill(widths=widths, batch_norm=False, kernel=3, pool=2, readout="top")


def conv_layout(net: NetConfig, shape: tuple[int, ...]) -> NetConfig:
    side = min(shape[1:])
    # Blocks that halve the maps while they are more than 2 pixels across.
    usual = SIGNAL_WIDTHS if len(shape) == 2 else CONV_WIDTHS
    widths = [width for k, width in enumerate(usual) if side >> k > 2]
    if net.widths == "auto" and not widths:
        net = net.but(widths=usual[:1], pool=1)
    net = net.fill(widths=widths)
    kernels = [5 if side >> k >= WIDE_KERNEL_SIDE else 3 for k in range(len(net.widths))]
    return net.fill(kernel=kernels, pool=2, batch_norm=True, readout="top")
