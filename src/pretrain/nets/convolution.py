"""Convolutions that keep the size of their maps, over signals and images alike."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.nets import fast_cpu


class SignalConvolution(nn.Conv1d):
    """Treats a signal as an image of one row, since only images have fast channels-last kernels."""

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.unsqueeze(2).to(memory_format=torch.channels_last)
        padding, dilation = (0, int(self.padding[0])), (1, self.dilation[0])
        return F.conv2d(x.unsqueeze(2), weight, self.bias, 1, padding, dilation).squeeze(2)


class SignalBatchNorm(nn.BatchNorm1d):
    """Takes each step as a row, which keeps the channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.mT.flatten(0, 1)).view(x.mT.shape).mT


def convolution(
    axes: int, inputs: int, outputs: int, kernel: int, dilation: int = 1, bias: bool = True
) -> nn.Conv1d | nn.Conv2d:
    kind = SignalConvolution if axes == 1 else nn.Conv2d
    padding = kernel // 2 * dilation
    return kind(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=bias)


def use_channels_last(module: nn.Module) -> None:
    """Channels-last weights make the maps channels-last too, which about halves a step's time."""
    for weight in module.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)


def batch_norm(axes: int, channels: int) -> nn.BatchNorm1d | nn.BatchNorm2d:
    return nn.BatchNorm2d(channels) if axes == 2 else SignalBatchNorm(channels)


def convolve(maps: Tensor, weight: Tensor, dilation: int = 1) -> Tensor:
    apply = F.conv1d if maps.dim() == 3 else F.conv2d
    return apply(maps, weight, padding=weight.shape[-1] // 2 * dilation, dilation=dilation)


def transposed_convolution(maps: Tensor, weight: Tensor, dilation: int = 1) -> Tensor:
    """The adjoint of `convolve`."""
    if dilation == 1 and fast_cpu.suits_rowwise(maps, weight):
        return fast_cpu.rowwise_transposed_convolution(maps, weight)
    apply = F.conv_transpose1d if maps.dim() == 3 else F.conv_transpose2d
    return apply(maps, weight, padding=weight.shape[-1] // 2 * dilation, dilation=dilation)


def windows(maps: Tensor, kernel: int, dilation: int = 1, per_row: int | None = None) -> Tensor:
    """The flattened windows of padded maps: all of them, or `per_row` random ones of each row."""
    axes = maps.dim() - 2
    for axis in range(2, maps.dim()):
        maps = maps.unfold(axis, (kernel - 1) * dilation + 1, 1)[..., ::dilation]
    # (rows, *positions, channels, *window)
    found = maps.movedim(1, 1 + axes)
    if per_row is None:
        return found.flatten(1 + axes).flatten(0, axes)
    rows = torch.arange(len(found), device=found.device).repeat(per_row)
    positions = [torch.randint_like(rows, size) for size in found.shape[1 : 1 + axes]]
    return found[rows, *positions].flatten(1)
