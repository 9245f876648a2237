"""Rows of data as a person would look at them: images as tiles, and signals as lines."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.collections import LineCollection
from torch import Tensor
from torch.nn import functional as F

from pretrain.data.kinds import Inputs
from pretrain.families.exhibits import ACROSS
from pretrain.reports.canvas import COLOURS, EDGE, FAINT, WIDTH, Canvas, fitted, width_of

NamedRows = Sequence[tuple[str, Tensor]]

# About how many pixels a tile is stored with: enough for a thin gap between tiles.
TILE = 48
# A signal needs more width than an image, and only a few channels can be told apart.
SIGNALS_ACROSS, CHANNELS, STEPS = 4, 4, 400


def across(inputs: Inputs) -> int:
    """How many rows of data fit side by side."""
    return SIGNALS_ACROSS if inputs.kind == "signal" else ACROSS


def preview(rows: NamedRows, inputs: Inputs) -> Canvas:
    """Named lines of prepared images or signals."""
    shown = [(name, inputs.preview(x)) for name, x in rows]
    return traces(shown) if inputs.kind == "signal" else tiles(shown)


def tiles(rows: NamedRows) -> Canvas:
    """Named lines of (count, channels, height, width) images, from 0 for black to 1 for white."""
    height, width = rows[0][1].shape[2:]
    longest = max(max(images.shape[2:]) for _, images in rows)
    scale = math.ceil(TILE / longest) if longest <= 2 * TILE else 2 * TILE / longest
    size = [max(1, round(scale * longest * side / max(height, width))) for side in (height, width)]
    count, gap = max(ACROSS, *(len(images) for _, images in rows)), max(2, max(size) // 10)
    strips = []
    for _, images in rows:
        shades = images if images.shape[1] == 3 else images.mean(1, True).expand(-1, 3, -1, -1)
        shades = F.interpolate(shades, size, mode="nearest-exact" if scale >= 1 else "area")
        shades = F.pad(shades, [0, gap, 0, gap, 0, 0, 0, count - len(images)], value=1)
        strips.append(shades.permute(2, 0, 3, 1).flatten(1, 2))
    sheet = torch.cat(strips).mul(255).round().byte().numpy()

    names = [name for name, _ in rows]
    room = WIDTH - 3 * EDGE - max(width_of(fitted(name)) for name in names)
    tall = min(2 * WIDTH, room * sheet.shape[0] / sheet.shape[1])
    canvas = Canvas(rows=names, height=tall, right=EDGE, below=0)
    canvas.axes.imshow(
        sheet, extent=(0, 1, len(rows) - 0.5, -0.5), aspect="auto", interpolation="none"
    )
    canvas.axes.set_axis_off()
    return canvas


def traces(rows: NamedRows) -> Canvas:
    """Named lines of (count, channels, steps) signals, on one scale, with a colour by channel."""
    rows = [(name, x[:SIGNALS_ACROSS, :CHANNELS].float().nan_to_num()) for name, x in rows]
    low, high = min(float(x.min()) for _, x in rows), max(float(x.max()) for _, x in rows)
    lines, colours = [], []
    for down, (_, signals) in enumerate(rows):
        # The y axis points down, as the names are read.
        values = signals[..., :: math.ceil(signals.shape[2] / STEPS)].numpy()
        heights = down + 0.42 - 0.84 * (values - low) / (high - low or 1)
        along = np.linspace(0.04, 0.96, heights.shape[2])
        for column, channel in np.ndindex(heights.shape[:2]):
            lines.append(np.column_stack([column + along, heights[column, channel]]))
            colours.append(COLOURS[channel])
    canvas = Canvas(rows=[name for name, _ in rows], height=0.6 * len(rows), right=EDGE, below=EDGE)
    canvas.axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.6), autolim=False)
    canvas.axes.vlines(range(1, SIGNALS_ACROSS), -0.5, len(rows) - 0.5, FAINT, linewidth=0.8)
    canvas.axes.set_xlim(0, SIGNALS_ACROSS)
    canvas.axes.set_axis_off()
    return canvas
