"""A comparison in plain PyTorch.

Usage: python -m benchmarks.peers.plain_study STUDY_JSON eager|graphs RESULT_FILE
"""

import copy
import json
import math
import sys
from collections import Counter
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn

from benchmarks import work
from benchmarks.peers.plain import denoising_error
from benchmarks.peers.stepping import GraphStepper, Loss, Rates, Stepper, shuffled
from benchmarks.work import Study

WARM_UP = 0.2


def read_data(study: Study) -> list[np.ndarray]:
    """The rows to pretrain on; the labelled rows and their labels; the test rows and theirs."""
    arrays = np.load(study.data)
    if not study.folds:
        return [arrays[name] for name in ("x_train", "x_train", "y_train", "x_test", "y_test")]
    known = ~np.isnan(arrays["y"])
    x, y = arrays["x"][known], arrays["y"][known].astype(np.int64)
    return [arrays["x"][~known], x, y, x[:0], y[:0]]


class Comparison:
    def __init__(self, study: Study, stepper: type[Stepper]) -> None:
        pool, x, y, test_x, test_y = read_data(study)
        mean, spread = (pool.mean(0), pool.std(0).clip(1e-6)) if study.table else (0, pool.max())
        self.study, self.stepper, self.classes = study, stepper, int(y.max()) + 1
        tensor = partial(torch.tensor, device=study.device)
        self.pool, self.x, self.test_x = (tensor((v - mean) / spread) for v in (pool, x, test_x))
        self.y, self.test_y = tensor(y), tensor(test_y)
        if study.table:
            self.sizes = work.dense_sizes(x.shape[1], study.widths)
            self.code_size = study.widths[-1]
        else:
            depth = len(study.widths)
            self.sizes = work.conv_sizes(x.shape[2], study.widths, [study.kernel] * depth)
            self.code_size = study.widths[-1] * (x.shape[2] >> depth) ** 2
        self.counts: Counter[str] = Counter()

    def run(self) -> dict[str, Any]:
        errors = []
        orders = torch.tensor(np.load(self.study.label_orders), device=self.study.device)
        for seed, order in enumerate(orders):
            for family in ("none", *self.study.families):
                torch.manual_seed(seed)
                pairs = [self.pair(*s) for s in pairwise([self.x.shape[1], *self.study.widths])]
                nn.ModuleList(pairs).to(self.study.device)
                if family != "none":
                    self.pretrain(pairs, self.study.noise if family == "dae" else 0)
                blocks = [pair[0] for pair in pairs]
                errors += [self.error(blocks, order[:budget]) for budget in self.study.budgets]
        return {**self.counts, "error": float(np.mean(errors)), "precision": "fp32"}

    def error(self, blocks: list[nn.Module], labelled: Tensor) -> float:
        """In percent: on the test rows, or else cross-validated."""
        folds, wrong = self.study.folds, []
        for held in labelled.tensor_split(folds) if folds else ():
            others = labelled[~torch.isin(labelled, held)]
            wrong.append(self.predict(blocks, others, self.x[held]) != self.y[held])
        # Under cross-validation this scores no rows, but it is the model that the user keeps.
        wrong.append(self.predict(blocks, labelled, self.test_x) != self.test_y)
        return 100 * torch.cat(wrong).float().mean().item()

    def predict(self, blocks: list[nn.Module], labelled: Tensor, x: Tensor) -> Tensor:
        """The classes of `x`, by the average of the candidates."""
        rates = self.study.encoder_rates
        networks = [self.finetune(copy.deepcopy(blocks), labelled, rate) for rate in rates]
        with torch.no_grad():
            return torch.stack([network(x) for network in networks]).mean(0).argmax(1)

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
        study, x = self.study, self.pool[: work.pretraining_rows(len(self.pool))]
        for pair, size in zip(pairs, self.sizes, strict=True):
            rates, loss = [(pair, study.pretraining_lr)], partial(denoising_error, pair, x, noise)
            settings = study.pretraining_epochs, study.pretraining_batch
            self.fit(rates, loss, len(x), *settings, work.backpropagated([size, size]))
            if pair is not pairs[-1]:
                update_bn([x], pair[0])
                with torch.no_grad():
                    x = pair[0].eval()(x)

    def finetune(self, blocks: list[nn.Module], labelled: Tensor, encoder_lr: float) -> nn.Module:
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

        rates = [(net[:-1].train(), encoder_lr), (head, study.finetune_lr)]
        row_work = work.backpropagated([*self.sizes, head.weight.numel()])
        self.fit(rates, loss, len(x), study.finetune_epochs, study.finetune_batch, row_work)
        update_bn([x], net)
        return net.eval()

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
        self, rates: Rates, loss: Loss, rows: int, epochs: int, batch_size: int, row_work: int
    ) -> None:
        steps, take_step = epochs * math.ceil(rows / batch_size), self.stepper(rates, loss)
        for step, index in enumerate(shuffled(rows, batch_size, epochs, self.study.device)):
            done = (step + 0.5) / steps
            falling = math.cos(math.pi / 2 * (done - WARM_UP) / (1 - WARM_UP)) ** 2
            take_step.scale_rates(done / WARM_UP if done < WARM_UP else falling)
            take_step(index)
        self.counts.update(steps=steps, rows=epochs * rows, multiply_adds=epochs * rows * row_work)


if __name__ == "__main__":
    study_json, variant, out = sys.argv[1:]
    stepper = GraphStepper if variant == "graphs" else Stepper
    Path(out).write_text(json.dumps(Comparison(Study(**json.loads(study_json)), stepper).run()))
