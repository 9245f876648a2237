"""A comparison in plain PyTorch: python -m benchmarks.peers.plain_study STUDY_JSON RESULT_FILE"""

import copy
import json
import math
import sys
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn

from benchmarks import work
from benchmarks.peers.plain import descend, masked, shuffled, squared_error
from benchmarks.work import Study

WARM_UP = 0.2


def read_data(study: Study) -> tuple[np.ndarray, np.ndarray]:
    if study.table:
        import pandas as pd

        frame = pd.read_csv(study.table)
        y = frame.pop(study.target).factorize()[0]
        return frame.to_numpy(np.float32), y
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images[:, None].astype(np.float32) / 16, digits.target


def stratified_order(y: np.ndarray, seed: int) -> np.ndarray:
    """The rows in an order of which every prefix follows the classes' proportions."""
    order, due = np.random.default_rng(seed).permutation(len(y)), np.empty(len(y))
    for label in np.unique(y):
        members = y[order] == label
        due[members] = np.arange(members.sum()) / members.sum()
    return order[due.argsort(kind="stable")]


class Comparison:
    def __init__(self, study: Study) -> None:
        x, y = read_data(study)
        test, train = np.split(stratified_order(y, 0), [round(study.test_share * len(y))])
        if study.table:
            x = (x - x[train].mean(0)) / x[train].std(0).clip(1e-6)
        self.study, self.labels, self.classes = study, y[train], int(y.max()) + 1
        self.x, self.y, self.test_x, self.test_y = (
            torch.tensor(values[rows], device=study.device)
            for rows in (train, test)
            for values in (x, y)
        )
        if study.table:
            self.sizes, self.code_size = (
                work.dense_sizes(x.shape[1], study.widths),
                study.widths[-1],
            )
        else:
            depth = len(study.widths)
            self.sizes = work.conv_sizes(x.shape[2], study.widths, [study.kernel] * depth)
            self.code_size = study.widths[-1] * (x.shape[2] >> depth) ** 2
        self.counts: Counter[str] = Counter()

    def run(self) -> dict[str, Any]:
        errors = []
        for seed in range(self.study.seeds):
            order = torch.tensor(stratified_order(self.labels, seed), device=self.study.device)
            for family in ("none", *self.study.families):
                torch.manual_seed(seed)
                pairs = [self.pair(*s) for s in pairwise([self.x.shape[1], *self.study.widths])]
                nn.ModuleList(pairs).to(self.study.device)
                if family != "none":
                    self.pretrain(pairs, self.study.noise if family == "dae" else 0)
                for budget in self.study.budgets:
                    blocks = copy.deepcopy([pair[0] for pair in pairs])
                    errors.append(self.finetune(blocks, order[:budget]))
        return {**self.counts, "error": float(np.mean(errors)), "precision": "fp32"}

    def pair(self, below: int, above: int) -> nn.Sequential:
        """A block, and its decoder."""
        if self.study.table:
            block = nn.Sequential(nn.Linear(below, above), nn.ReLU())
            return nn.Sequential(block, nn.Linear(above, below))
        kernel = self.study.kernel
        return nn.Sequential(
            nn.Sequential(
                nn.Conv2d(below, above, kernel, padding=kernel // 2),
                nn.MaxPool2d(2),
                nn.BatchNorm2d(above),
                nn.ReLU(),
            ),
            nn.Upsample(scale_factor=2),
            nn.ConvTranspose2d(above, below, kernel, padding=kernel // 2),
        )

    def pretrain(self, pairs: list[nn.Sequential], noise: float) -> None:
        study, x = self.study, self.x[: work.pretraining_rows(len(self.x))]
        for pair, size in zip(pairs, self.sizes, strict=True):

            def loss(index: Tensor, pair: nn.Module = pair, x: Tensor = x) -> Tensor:
                clean = x[index]
                return squared_error(pair(masked(clean, noise) if noise else clean), clean)

            settings = study.pretraining_epochs, study.pretraining_batch, study.pretraining_lr
            self.fit(pair, loss, len(x), *settings, work.backpropagated([size, size]))
            if pair is not pairs[-1]:
                update_bn([x], pair[0])
                with torch.no_grad():
                    x = pair[0].eval()(x)

    def finetune(self, blocks: list[nn.Module], labelled: Tensor) -> float:
        """The test error, in percent."""
        study, x, y = self.study, self.x[labelled], self.y[labelled]
        if study.table:
            blocks = [blocks[0], *(m for b in blocks[1:] for m in (nn.Dropout(study.dropout), b))]
        head = nn.Linear(self.code_size, self.classes, device=study.device)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        net = nn.Sequential(*blocks, nn.Flatten(), nn.Dropout(study.dropout), head)

        def loss(index: Tensor) -> Tensor:
            output = net(self.disturbed(x[index]))
            return F.cross_entropy(output, y[index], label_smoothing=study.label_smoothing)

        settings = study.finetune_epochs, study.finetune_batch, study.finetune_lr
        row_work = work.backpropagated([*self.sizes, head.weight.numel()])
        self.fit(net, loss, len(x), *settings, row_work)
        update_bn([x], net)
        with torch.no_grad():
            return 100 * (net.eval()(self.test_x).argmax(1) != self.test_y).float().mean().item()

    def disturbed(self, x: Tensor) -> Tensor:
        """A table's rows with noise; images shifted, rotated and scaled."""
        study = self.study
        if study.table:
            return x.add(torch.randn_like(x), alpha=study.input_noise)
        turn, grow, *move = x.new_empty(4, len(x)).uniform_(-1, 1)
        turn, grow = turn * math.radians(study.rotate), 1 + grow * study.scale
        cos, sin = turn.cos() / grow, turn.sin() / grow
        right, down = (2 * study.shift * share for share in move)
        matrices = torch.stack([cos, -sin, right, sin, cos, down], 1).view(-1, 2, 3)
        points = F.affine_grid(matrices, list(x.shape), align_corners=False)
        return F.grid_sample(x, points, padding_mode="border", align_corners=False)

    def fit(
        self,
        net: nn.Module,
        loss: Callable[[Tensor], Tensor],
        rows: int,
        epochs: int,
        batch_size: int,
        lr: float,
        row_work: int,
    ) -> None:
        steps = epochs * math.ceil(rows / batch_size)
        optimiser = torch.optim.Adam(net.train().parameters())
        for step, index in enumerate(shuffled(rows, batch_size, epochs, self.study.device)):
            done = (step + 0.5) / steps
            falling = math.cos(math.pi / 2 * (done - WARM_UP) / (1 - WARM_UP)) ** 2
            optimiser.param_groups[0]["lr"] = lr * (done / WARM_UP if done < WARM_UP else falling)
            descend(optimiser, loss(index))
        self.counts.update(steps=steps, rows=epochs * rows, multiply_adds=epochs * rows * row_work)


if __name__ == "__main__":
    result = Comparison(Study(**json.loads(sys.argv[1]))).run()
    Path(sys.argv[2]).write_text(json.dumps(result))
