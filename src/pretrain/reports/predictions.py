"""Figures that need labels: where the network errs, and what each block's codes are worth."""

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from pretrain.reports.canvas import COLOURS, EDGE, GREY, INK, Canvas, Look, fitted, look, width_of
from pretrain.reports.content import Report, with_unit
from pretrain.reports.measures import probe
from pretrain.reports.records import MEASURES, target_name
from pretrain.reports.subject import Subject, codes_of, shuffled

PROBE_LABELS = 500
# Up to this many classes have their names on the confusion matrix, and their counts in it.
NAMED_CLASSES, COUNTED_CLASSES = 24, 12


def mistakes(report: Report, subject: Subject) -> None:
    if subject.run.network and len(subject.data.scored.rows):
        (_confusion if subject.run.classes else _residuals)(report, subject)


def confusion_counts(subject: Subject) -> np.ndarray:
    """True class by predicted class, over as many scored rows as time allows."""
    network, scored = subject.run.network, subject.data.scored
    assert network and subject.run.classes
    # The run recorded which rows it got right, so only the others need the network.
    path, order = subject.folder / "losses.safetensors", shuffled(len(scored.rows))
    wrong = load_file(path)["row_losses"] > 0 if path.is_file() else torch.ones(len(order)).bool()
    order = order[wrong[order].cumsum(0) <= 2 * subject.limit]
    truth = scored.targets[order].long()
    answers = truth.clone()
    if (asked := wrong[order]).any():
        answers[asked] = scored.rows.select(order[asked]).map(network).tensor().argmax(1)
    size = len(subject.run.classes)
    return torch.bincount(truth * size + answers, minlength=size**2).view(size, size).numpy()


def _confusion(report: Report, subject: Subject) -> None:
    counts, classes = confusion_counts(subject), subject.run.classes or []
    used, rows = int(counts.sum()), len(subject.data.scored.rows)
    share = f"a random {used:,} of the" if used < rows else "all"
    caption = f"On {share} {rows:,} {subject.split} rows."
    errors = counts - np.diag(counts.diagonal())
    if errors.any():
        true, answer = np.unravel_index(errors.argmax(), errors.shape)
        caption += f" The commonest mistake takes “{classes[true]}” for “{classes[answer]}”."
    report.add("confusion", "Confusion matrix", caption, _matrix(counts, classes))


def _matrix(counts: np.ndarray, classes: list[str]) -> Canvas:
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    named, side = len(classes) <= NAMED_CLASSES, 2.8
    if named:
        names = [fitted(name, 0.85) for name in classes]
        widest = max(map(width_of, names))
        upright = widest > 0.85 * side / len(classes)
        below = 2 * EDGE + (widest if upright else 0.12)
        canvas = Canvas(
            "Predicted class", "True class", rows=names, height=side, right=0.9, below=below
        )
        canvas.axes.set_xticks(range(len(names)), names, rotation=90 * upright)
        canvas.axes.tick_params(length=0)
    else:
        canvas = Canvas(
            "Predicted class, by number", "True class, by number", height=side, right=0.9
        )
    image = canvas.axes.imshow(
        shares, "Blues", vmin=0, vmax=100, aspect="auto", interpolation="none"
    )
    canvas.axes.grid(False)
    canvas.axes.spines[:].set_visible(False)
    canvas.colour_bar(image, "Share of the true class (%)")
    if len(classes) <= COUNTED_CLASSES:
        size = min(8.5, 0.9 * 8.5 * canvas.box[2] / len(classes) / width_of(str(counts.max())))
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 55 else INK
            text = str(counts[row, column])
            canvas.axes.text(column, row, text, ha="center", va="center", color=colour, size=size)
    return canvas


def _residuals(report: Report, subject: Subject) -> None:
    answers = subject.answers
    target = target_name(subject.config.data.target) or "target"
    canvas = Canvas(f"Predicted {target}", "Residual: true − predicted")
    canvas.axes.axhline(0, color=INK, linewidth=0.9)
    residuals = subject.sample.targets - answers
    canvas.axes.plot(answers, residuals, "o", color=COLOURS[0], ms=2.6, mew=0, alpha=0.5)
    caption = (
        f"On {subject.described}, in the target's units. A trend or a funnel is structure "
        "that the model missed."
    )
    report.add("residuals", "Residuals", caption, canvas)


def probe_by_block(report: Report, subject: Subject) -> None:
    task, config, classes = subject.run.task, subject.config, subject.run.classes
    if not (task and len(subject.data.scored.rows)):
        return
    budget = subject.data.labelled(config.labels, config.seed)
    # Every prefix of the budget is stratified.
    used = budget.select(torch.arange(min(len(budget.rows), PROBE_LABELS, subject.limit)))
    if len(used.rows) < 2:
        return
    x, encoded = used.rows.tensor(), task.encode(used.targets)
    targets = F.one_hot(encoded, len(classes)) if classes else encoded[:, None]
    key = "error" if classes else "rmse"

    def error(answers: Tensor) -> float:
        return task.scores(answers.numpy(), subject.sample.targets.numpy())[key]

    pairs = zip([x, *codes_of(subject.stack, x)], [subject.x, *subject.codes], strict=True)
    errors = [error(task.decode(probe(a.flatten(1), targets, b.flatten(1)))) for a, b in pairs]
    name, unit = MEASURES[key]
    legend = {f"probe {subject.moment}": look(0), "the trained network": Look(GREY, "", "--")}
    quantity = with_unit(f"{config.score_on} {name}", unit or target_name(config.data.target))
    canvas = Canvas("Block", quantity, legend=legend)
    canvas.axes.plot(errors, **look(0).style)
    canvas.axes.axhline(error(subject.answers), color=GREY, linestyle="--")
    canvas.axes.set_xticks(range(len(errors)), ["input", *map(str, range(1, len(errors)))])
    share = f"the first {len(x):,} of the run's" if len(x) < len(budget.rows) else "the run's"
    caption = (
        f"Ridge regression on each block's codes, fitted on {share} {len(budget.rows):,} labelled "
        f"training rows and scored on {subject.described}. "
        "Where the line falls, depth adds something."
    )
    report.add("probe", "Linear probe by block", caption, canvas)
