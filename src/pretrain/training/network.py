"""The trained predictor: a stack under a linear head, or an average of several."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from pretrain.nets.stack import Stack
from pretrain.seeding import seeded
from pretrain.training.tasks import Task, averaged_output

# Where the shortcut's steps lie, in standard deviations of a column, and how steep they are.
STEP_POSITIONS = (-1.2, -0.5, 0.0, 0.5, 1.2)
STEP_SLOPE = 2
# The steps of more columns than this are scaled down, so that they do not swamp the blocks.
FULL_SCALE_COLUMNS = 36


class Network(nn.Module):
    """A stack under a linear head. It maps prepared rows to outputs of shape (rows, `outputs`).

    With `numeric_columns`, a shortcut adds a learned curve of each of a table's first columns to
    the output: a linear map of smooth steps. Dense blocks are slow to learn such thresholds.
    """

    def __init__(self, stack: Stack, outputs: int, numeric_columns: int = 0) -> None:
        super().__init__()
        self.stack = stack
        self.head = _zero_map(stack.feature_count, outputs, bias=True)
        self.numeric_columns = numeric_columns
        if numeric_columns:
            self.shortcut = _zero_map(numeric_columns * len(STEP_POSITIONS), outputs, bias=False)

    def forward(self, x: Tensor, dropout: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`dropout` acts wherever a code enters a dense map that is being trained."""
        features = self.stack.features(x, dropout)
        output = self.head(dropout(features) if dropout else features)
        if self.numeric_columns:
            return output + self.shortcut(smooth_steps(x[..., : self.numeric_columns]))
        return output


class Ensemble(nn.Module):
    """The weighted mean of its members' outputs."""

    shares: Tensor

    def __init__(self, members: Sequence[Network], shares: Tensor | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        even = torch.full([len(members)], 1 / len(members))
        self.register_buffer("shares", even if shares is None else shares)

    @property
    def stack(self) -> Stack:
        return _first_stack(self)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members], -1) @ self.shares


class Average(nn.Module):
    """The mean of the predictions of models that were trained apart, on stacks of any kind."""

    def __init__(self, members: Sequence["Predictor"], tasks: Sequence[Task]) -> None:
        super().__init__()
        self.members, self.tasks = nn.ModuleList(members), tasks

    @property
    def stack(self) -> Stack:
        return _first_stack(self)

    def forward(self, x: Tensor) -> Tensor:
        return averaged_output(self.tasks, [member(x) for member in self.members])


Predictor = Network | Ensemble | Average


def _first_stack(module: nn.Module) -> Stack:
    """The first member's stack, whose codes stand for the model's."""
    return next(part for part in module.modules() if isinstance(part, Stack))


def predictor_for(stack: Stack, outputs: int, state: Mapping[str, Tensor]) -> Predictor:
    """An untrained predictor, built on copies of `stack`, into which the saved `state` loads."""

    def network(prefix: str) -> Network:
        shortcut = state.get(f"{prefix}shortcut.weight")
        columns = 0 if shortcut is None else shortcut.shape[-1] // len(STEP_POSITIONS)
        return Network(copy.deepcopy(stack), outputs, columns)

    members = sum(name.startswith("members.") and name.endswith(".head.bias") for name in state)
    return Ensemble([network(f"members.{k}.") for k in range(members)]) if members else network("")


def smooth_steps(columns: Tensor) -> Tensor:
    """For each column, a few sigmoids that rise at different values."""
    steps = torch.cat([columns - position for position in STEP_POSITIONS], -1)
    scale = min(1, math.sqrt(FULL_SCALE_COLUMNS / columns.shape[-1]))
    # The same as tanh, which is several times slower on a CPU.
    return (2 * STEP_SLOPE * steps).sigmoid() * (2 * scale) - scale


def _zero_map(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    """Zero, since a random head would send random gradients through the pretrained blocks."""
    # Seeded only to leave the caller's generator as it was.
    with seeded(0):
        linear = nn.Linear(inputs, outputs, bias)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    return linear
