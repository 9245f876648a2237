"""The block of `net=wide` for signals."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.config.net import NetConfig
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.nets.blocks import BlockSpec, Shape, check_kernel
from pretrain.nets.convolution import windows
from pretrain.nets.whitening import TINY, spectrum
from pretrain.nets.wide import PATCH_ROWS, PATCHES_PER_ROW, PatchBlock

WIDTH = 128
KERNEL = 11
# A window spans at most this share of the signal.
MAX_REACH = 0.7
# Of the windows' mean variance. It is small, since a signal's weak fast components often matter.
RIDGE = 1e-4
# The levels whose crossings are counted: of the response, and of its size. A typical size is 0.67.
SIGNED_LEVELS = (-0.67, 0.0, 0.67)
SIZE_LEVELS = (0.3, 1.5, 3.0)
# A crossing counts gradually over this range, so that rounding cannot flip it.
RAMP = 0.2
# The maximum, the minimum, the mean size, and a share for each level.
SUMMARIES = 3 + len(SIGNED_LEVELS) + len(SIZE_LEVELS)


class WideSignal(PatchBlock):
    """Whitened windows at dilations 1, 2, 4, ..., projected on one set of atoms.

    The code summarises each atom's response at each dilation over all steps: its extremes, its mean
    size, and the share of steps at which it passes each of a few levels (Dempster et al. 2021).
    """

    whiteners: Tensor

    def __init__(self, spec: BlockSpec) -> None:
        if len(spec.in_shape) != 2:
            raise UserError("a wide stack on signals has one block; use one value in net.widths")
        check_kernel(spec)
        channels, steps = spec.in_shape
        size = channels * spec.kernel
        super().__init__(spec, size)
        self.dilations = [spec.dilation]
        while 2 * self.dilations[-1] * max(1, spec.kernel - 1) < MAX_REACH * steps:
            self.dilations.append(2 * self.dilations[-1])
        self.out_shape = (len(self.dilations) * SUMMARIES * spec.width,)
        self.register_buffer("whiteners", torch.zeros(len(self.dilations), size, size))

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        return net.fill(widths=[WIDTH], kernel=KERNEL, pool=1, batch_norm=False, readout="top")

    def prepare(self, rows: Rows) -> None:
        for k, dilation in enumerate(self.dilations):
            chunks = rows.spaced(PATCH_ROWS).chunks()
            patches = torch.cat([self._sample(x, dilation) for x in chunks])
            found = spectrum([patches])
            # Symmetric whitening keeps the steps in place, so one atom suits every dilation.
            whitener = found.axes.T @ found.whitener(RIDGE * found.variances.mean())
            # A few loud rows do not set the scale, nor do silent stretches.
            energies = (patches @ whitener).square().mean(1)
            typical = energies.median().maximum(0.01 * energies.mean())
            self.whiteners[k] = whitener / (typical + TINY).sqrt()

    def whitened_patches(self, x: Tensor) -> Tensor:
        pairs = zip(self.dilations, self.whiteners, strict=True)
        patches = torch.cat([self._sample(x, dilation) @ whitener for dilation, whitener in pairs])
        return F.normalize(patches) * math.sqrt(patches.shape[1])

    def encode(self, x: Tensor) -> Tensor:
        # Whitening amplifies small differences between neighbouring steps, which bf16 would lose.
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            x = x.to(self.whiteners.dtype)
            filters = self._centred(self.atoms @ self.whiteners)
            summaries = []
            for k, dilation in enumerate(self.dilations):
                weight = filters[k].unflatten(1, (-1, self.spec.kernel))
                z = F.conv1d(self._smoothed(x, dilation), weight, dilation=dilation)
                summaries += _summarise(z)
            return torch.cat(summaries, 1)

    @property
    def multiply_adds(self) -> int:
        return len(self.dilations) * self.in_shape[1] * self.dense.linear.weight.numel()

    def filters(self) -> Tensor | None:
        return self.atoms.unflatten(1, (-1, self.spec.kernel))

    def _smoothed(self, x: Tensor, dilation: int) -> Tensor:
        """Padded, and averaged over the steps that a dilated window would skip."""
        half = dilation // 2
        x = F.pad(x, [self.spec.kernel // 2 * dilation + half] * 2, mode="replicate")
        return F.avg_pool1d(x, 2 * half + 1, 1) if half else x

    def _centred(self, vectors: Tensor) -> Tensor:
        """Each channel's window without its mean."""
        vectors = vectors.unflatten(-1, (-1, self.spec.kernel))
        return (vectors - vectors.mean(-1, keepdim=True)).flatten(-2)

    def _sample(self, x: Tensor, dilation: int) -> Tensor:
        per_row = math.ceil(PATCHES_PER_ROW / len(self.dilations))
        found = windows(self._smoothed(x, dilation), self.spec.kernel, dilation, per_row)
        return self._centred(found)


def _summarise(z: Tensor) -> list[Tensor]:
    """`SUMMARIES` matrices of (rows, atoms), from responses of (rows, atoms, steps)."""
    size = z.abs()
    found = [z.amax(2).asinh(), z.amin(2).asinh(), (size.mean(2) + 1e-3).log()]
    for values, levels in ((z, SIGNED_LEVELS), (size, SIZE_LEVELS)):
        for level in levels:
            low = level - RAMP / 2
            found.append((values.clamp(low, low + RAMP).mean(2) - low) / RAMP)
    return found
