"""Plain PyTorch: tensors in memory on the device, fp32, stock Adam, and nothing read back."""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks import work
from benchmarks.images import training_labels, training_pixels
from benchmarks.peers.stepping import GraphStepper, Stepper, shuffled
from benchmarks.work import Job, Trained


def clock(device: str) -> float:
    if device != "cpu":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def masked(x: Tensor, share: float) -> Tensor:
    return x * (torch.rand_like(x) >= share)


def squared_error(output: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(output, target, reduction="sum") / len(target)


def training_images(job: Job) -> Tensor:
    """Also does what any process does once, so that it counts in the cold time alone."""
    torch.set_num_threads(job.threads)
    torch.manual_seed(0)
    # The first optimiser imports for a second.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    return torch.from_numpy(training_pixels(job)).to(job.device)


def on_arrays(
    function: Callable[[Tensor], Tensor], device: str
) -> Callable[[np.ndarray], np.ndarray]:
    @torch.no_grad()
    def apply(x: np.ndarray) -> np.ndarray:
        return function(torch.from_numpy(x).to(device)).reshape(x.shape).cpu().numpy()

    return apply


def denoising_error(pair: nn.Module, x: Tensor, noise: float, index: Tensor) -> Tensor:
    clean = x[index]
    return squared_error(pair(masked(clean, noise) if noise else clean), clean)


def dae(job: Job, _: Path, stepper: type[Stepper] = Stepper) -> Trained:
    x, steps = training_images(job), 0
    pairs = [
        nn.Sequential(nn.Linear(below, above), nn.ReLU(inplace=True), nn.Linear(above, below))
        for below, above in pairwise([work.PIXELS, *work.DAE_WIDTHS])
    ]
    pairs[-1][1] = nn.Identity()
    nn.ModuleList(pairs).to(job.device)

    began = clock(job.device)
    for pair in pairs:
        loss = partial(denoising_error, pair, x, work.DAE_NOISE)
        step = stepper([(pair, work.ADAM_LR)], loss)
        for index in shuffled(len(x), job.batch_size, job.epochs, job.device):
            step(index)
            steps += 1
        if pair is not pairs[-1]:
            with torch.no_grad():
                x = pair[:2](x)
    return Trained(clock(job.device) - began, steps, on_arrays(pairs[0], job.device))


class WhatWhere(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = pairwise([1] + [work.MAPS] * len(work.KERNELS))
        self.up, self.down = nn.ModuleList(), nn.ModuleList()
        for (below, above), kernel in zip(sizes, work.KERNELS, strict=True):
            self.up.append(nn.Conv2d(below, above, kernel, padding=kernel // 2))
            self.down.append(nn.ConvTranspose2d(above, below, kernel, padding=kernel // 2))
        self.head = nn.Linear(work.MAPS * (work.SIDE >> len(work.KERNELS)) ** 2, work.CLASSES)

    def encode(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The input and each block's code; and the switches."""
        codes, switches = [x.view(-1, 1, work.SIDE, work.SIDE)], []
        for conv in self.up:
            what, where = F.max_pool2d(conv(codes[-1]), 2, return_indices=True)
            codes.append(what.relu())
            switches.append(where)
        return codes, switches

    def classify(self, x: Tensor) -> Tensor:
        return self.head(self.encode(x)[0][-1].flatten(1))

    def rebuild(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The reconstruction of each block's input beside that input, lowest first."""
        codes, switches = self.encode(x)
        maps, pairs = codes[-1], []
        for k in reversed(range(len(self.down))):
            size = codes[k].shape[2:]
            maps = self.down[k](F.max_unpool2d(maps, switches[k], [2, 2], output_size=size))
            maps = maps.relu() if k else maps
            pairs.append((maps, codes[k].detach()))
        return pairs[::-1]


def swwae(job: Job, _: Path, stepper: type[Stepper] = Stepper) -> Trained:
    """Each step classifies one batch and reconstructs another, as semi-supervised training does."""
    x, steps = training_images(job), 0
    y = torch.from_numpy(training_labels(job)).to(job.device)
    torch.backends.cudnn.benchmark = True
    net = WhatWhere().to(job.device)

    def loss(labelled: Tensor, unlabelled: Tensor) -> Tensor:
        pixels, *middle = (squared_error(*pair) for pair in net.rebuild(x[unlabelled]))
        supervised = F.cross_entropy(net.classify(x[labelled]), y[labelled])
        return supervised + (pixels + work.MID_WEIGHT * sum(middle)) / work.PIXELS

    began = clock(job.device)
    step = stepper([(net, work.ADAM_LR)], loss)
    orders = (shuffled(len(x), job.batch_size, job.epochs, job.device) for _ in range(2))
    for batches in zip(*orders, strict=True):
        step(*batches)
        steps += 1
    seconds = clock(job.device) - began
    return Trained(seconds, steps, on_arrays(lambda x: net.rebuild(x)[0][0], job.device))


replayed_dae = partial(dae, stepper=GraphStepper)
replayed_swwae = partial(swwae, stepper=GraphStepper)
