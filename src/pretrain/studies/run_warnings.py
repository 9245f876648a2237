"""What the user must be told about a single run, whether or not it gets a report."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pretrain.data.rows import Rows
from pretrain.nets.stack import Stack
from pretrain.storage.record import RunRecord
from pretrain.studies.measures import MEASURES
from pretrain.studies.wording import number
from pretrain.training.fit import Fit

# For each measure, the name of the constant answer's score, and that answer.
CONSTANT_ANSWERS = {
    "error": ("majority_error", "always answering the majority class"),
    "rmse": ("constant_rmse", "always answering the mean"),
}
DEAD_UNITS = "Dead units"
# A unit whose output moves by less than this share of the liveliest one's is dead.
DEAD_RANGE = 1e-4
# Some dead units are usual under ReLU; from this share on, the user is told.
DEAD_SHARE = 1 / 3
# On fewer rows than the first, a unit that seldom fires would pass for dead.
MIN_ROWS, MAX_ROWS = 50, 256


def run_warnings(record: RunRecord) -> list[str]:
    """The warnings that the run recorded, and one if its model is no better than a constant."""
    warnings, scores = list(record.warnings), record.scores
    for name, (constant, answer) in CONSTANT_ANSWERS.items():
        if name in scores and constant in scores and scores[name] >= scores[constant]:
            measure = MEASURES[name]
            own, rival = (number(scores[key]) + measure.unit for key in (name, constant))
            warnings.append(
                f"The model is no better than {answer}: its {measure.words} is {own} "
                f"against {rival}."
            )
    return warnings


@torch.no_grad()
def fit_warnings(fit: Fit) -> list[str]:
    """Those that need the trained model, and so belong in the run's record."""
    stacks = {"after training": (fit.network or fit.pretrained).stack}
    if (
        fit.network
        and fit.plan.pretraining_stages
        and fit.network.stack is not fit.pretrained.stack
    ):
        stacks = {"after pretraining": fit.pretrained.stack, "after fine-tuning": fit.network.stack}
    if not has_units(fit.pretrained.stack):
        return []
    x = fit.data.pool.spaced(MAX_ROWS).tensor()
    return dead_unit_warnings({moment: codes_of(stack, x) for moment, stack in stacks.items()})


def has_units(stack: Stack) -> bool:
    """False for a linear model, whose stack passes its input on."""
    return any(True for _ in stack.parameters())


def codes_of(stack: Stack, x: Tensor) -> list[Tensor]:
    """The output of each block."""
    codes = [x]
    for block in stack:
        codes.append(Rows(codes[-1], x.device).map(block).tensor())
    return codes[1:]


def dead_units(code: Tensor) -> Tensor:
    """Which units give every row the same output. A map's channel is one unit."""
    moved = (code.amax(0) - code.amin(0)).reshape(code.shape[1], -1).amax(1)
    return moved <= DEAD_RANGE * moved.max()


def dead_counts(codes: Sequence[Tensor]) -> dict[str, float]:
    """For each block, its dead units in words and as a share; nothing if the rows are too few."""
    if len(codes[0]) < MIN_ROWS:
        return {}
    return {
        f"{int(dead.sum()):,} of {len(dead):,} in block {depth}": float(dead.float().mean())
        for depth, dead in enumerate(map(dead_units, codes), 1)
    }


def dead_unit_warnings(codes_by_moment: Mapping[str, Sequence[Tensor]]) -> list[str]:
    worrying = []
    for moment, codes in codes_by_moment.items():
        many = [count for count, share in dead_counts(codes).items() if share >= DEAD_SHARE]
        if many:
            worrying.append(f"{moment}, {' and '.join(many)}")
    if not worrying:
        return []
    return [
        f"{DEAD_UNITS}: {'; '.join(worrying)}. Each gives the same output for every row of a "
        "sample. A lower learning rate or net.activation=leaky_relu may help."
    ]
