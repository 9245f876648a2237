"""What each block's codes are worth to a linear model, beside those of random weights."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.data.rows import Rows
from pretrain.nets.stack import Stack
from pretrain.reports.canvas import GREY, INK, Canvas, Look, look
from pretrain.reports.content import Report, with_unit
from pretrain.reports.subject import Subject
from pretrain.studies.measures import MEASURES, score
from pretrain.studies.reading import target_name
from pretrain.studies.run_warnings import codes_of, has_units
from pretrain.training.inputs import calibrate_norms
from pretrain.training.model import StackedModel
from pretrain.training.probe import STRENGTHS, leave_one_out, ridge

PROBE_LABELS = 500


def probe_by_block(report: Report, subject: Subject) -> None:
    task, config, classes = subject.run.task, subject.config, subject.run.classes
    if not (task and len(subject.data.scored.rows) and has_units(subject.stack)):
        return
    budget = subject.data.labelled(config.labels, config.seed)
    # Every prefix of the budget is stratified.
    used = budget.select(torch.arange(min(len(budget.rows), PROBE_LABELS, subject.limit)))
    if len(used.rows) < 2:
        return
    x, truth = used.rows.tensor(), subject.sample.targets.numpy()
    targets = task.target_matrix(used.targets)
    measure = "error" if classes else "rmse"

    def probe_score(labelled: Tensor, scored: Tensor) -> float:
        outputs = probe(labelled, targets, scored)
        return score(measure, task.predictions(outputs), truth)

    def by_block(stack: Stack, scored_codes: list[Tensor]) -> list[float]:
        return [
            probe_score(block.read(labelled), block.read(scored))
            for block, labelled, scored in zip(stack, codes_of(stack, x), scored_codes, strict=True)
        ]

    # Token numbers are names, so a linear model on them would mean nothing.
    on_input = [probe_score(x.flatten(1), subject.x.flatten(1))] if x.is_floating_point() else []
    untrained = _untrained_stack(subject)
    curves = {
        f"probe {subject.moment}": (by_block(subject.stack, subject.codes), look(0)),
        "probe of random weights": (
            by_block(untrained, codes_of(untrained, subject.x)),
            Look(INK, "s"),
        ),
    }
    legend = {name: key for name, (_, key) in curves.items()}
    legend["the final network"] = Look(GREY, "", "--")
    unit = MEASURES[measure].unit or target_name(config.data.target)
    quantity = with_unit(f"{config.score_on} {MEASURES[measure].words}", unit)
    canvas = Canvas("Block", quantity, legend=legend)
    for scores, key in curves.values():
        canvas.axes.plot([*on_input, *scores], **key.style)
    canvas.axes.axhline(score(measure, subject.predictions, truth), color=GREY, linestyle="--")
    names = [*("input" for _ in on_input), *map(str, range(1, len(untrained) + 1))]
    canvas.axes.set_xticks(range(len(names)), names)
    share = f"the first {len(x):,} of the run's" if len(x) < len(budget.rows) else "the run's"
    caption = (
        f"Ridge regression on each block's codes, fitted on {share} {len(budget.rows):,} labelled "
        f"training rows and scored on {subject.described}. Where the line lies below that of "
        "random weights, training has added something."
    )
    report.add("probe", "Linear probe by block", caption, canvas)


def probe(labelled: Tensor, targets: Tensor, asked: Tensor) -> Tensor:
    """Ridge regression's outputs for `asked`, under the penalty of least leave-one-out error."""
    centre, mean = labelled.mean(0), targets.double().mean(0)
    spread = (labelled - centre).square().sum(1).mean().sqrt().clamp(min=1e-30)
    # The column of ones is the intercept, and each row is its own only view.
    fitted, asked = (F.pad((x - centre) / spread, (0, 1), value=1) for x in (labelled, asked))
    views, centred = fitted[:, None], targets.double() - mean
    errors = (leave_one_out(views, centred, None, STRENGTHS) - centred).square().sum((1, 2))
    return asked.double() @ ridge(iter([views]), centred, STRENGTHS[errors.argmin()]) + mean


def _untrained_stack(subject: Subject) -> Stack:
    """The run's first weights, with the statistics that a control also takes from the data."""
    stack = StackedModel(subject.run.config, subject.inputs, subject.run.classes).stack
    rows = Rows(subject.data.pool.spaced(subject.limit // 2).tensor())
    stack.prepare(rows)
    calibrate_norms(stack, rows)
    return stack
