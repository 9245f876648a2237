"""Figures made of images: filters, what units respond to, and reconstructions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.families.exhibits import ACROSS
from pretrain.reports.canvas import EDGE, WIDTH, Canvas, fitted, width_of
from pretrain.reports.content import Report
from pretrain.reports.measures import STRONGEST_ROWS, preferred_inputs
from pretrain.reports.subject import Subject

FILTER_ROWS, UNIT_ROWS = 4, 2
# About how many pixels a tile is stored with: enough for a thin gap between tiles.
TILE = 48


def tiles(rows: Sequence[tuple[str, Tensor]], bounds: tuple[float, float] = (0, 1)) -> Canvas:
    """Named rows of (count, channels, height, width) images, black and white at `bounds`."""
    low, high = bounds
    height, width = rows[0][1].shape[2:]
    longest = max(max(images.shape[2:]) for _, images in rows)
    scale = math.ceil(TILE / longest) if longest <= 2 * TILE else 2 * TILE / longest
    size = [max(1, round(scale * longest * side / max(height, width))) for side in (height, width)]
    across, gap = max(ACROSS, *(len(images) for _, images in rows)), max(2, max(size) // 10)
    strips = []
    for _, images in rows:
        shades = ((images.float() - low) / (high - low)).nan_to_num().clamp(0, 1)
        shades = shades if shades.shape[1] == 3 else shades.mean(1, True).expand(-1, 3, -1, -1)
        shades = F.interpolate(shades, size, mode="nearest-exact" if scale >= 1 else "area")
        shades = F.pad(shades, [0, gap, 0, gap, 0, 0, 0, across - len(images)], value=1)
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


def filters(report: Report, subject: Subject) -> None:
    block = subject.stack.blocks[0]
    if not block.linear_in_input:
        return
    weight = block.linear.weight
    chosen = weight[_liveliest(subject.codes[0], FILTER_ROWS * ACROSS)]
    images = chosen if chosen.dim() == 4 else chosen.unflatten(1, block.in_shape)
    images = images / images.abs().amax((1, 2, 3), keepdim=True)
    share = f"the {len(images)} most active of" if len(images) < len(weight) else "all"
    report.add(
        "filters",
        "First-layer filters",
        f"The weights of {share} {len(weight):,} units, {subject.moment}. "
        "Each is scaled on its own, with zero as mid-grey.",
        tiles([("", row) for row in images.split(ACROSS)], (-1, 1)),
    )


def responses(report: Report, subject: Subject) -> None:
    rows = []
    for depth, code in enumerate(subject.codes, 1):
        units = _liveliest(code, ACROSS * (UNIT_ROWS if len(subject.codes) < 4 else 1))
        images = preferred_inputs(subject.stack.part(0, depth), subject.x, code[:, units])
        rows += [(f"Block {depth}" * (k == 0), row) for k, row in enumerate(images.split(ACROSS))]
    report.add(
        "responses",
        "What units respond to",
        f"For each block's most active units, {subject.moment}: the mean of the {STRONGEST_ROWS} "
        f"that excite it most among {subject.described}, cut to the patch that the unit sees.",
        tiles(rows, subject.run.preprocessing.bounds),
    )


def _liveliest(code: Tensor, count: int) -> Tensor:
    spread = code.var(0, correction=0).reshape(code.shape[1], -1).mean(1)
    return spread.topk(min(count, len(spread))).indices
