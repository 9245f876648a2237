"""Where a run's predictions err, and how far its probabilities can be trusted."""

from dataclasses import dataclass

import numpy as np

from pretrain.reports import charts
from pretrain.reports.canvas import COLOURS, EDGE, INK, Canvas, fitted, look, width_of
from pretrain.reports.content import Report
from pretrain.studies.measures import reliability

MAX_DOTS = 2000
# Up to this many classes have their names on the confusion matrix, and their counts in it.
NAMED_CLASSES, COUNTED_CLASSES = 24, 12


@dataclass(frozen=True)
class ScoredPredictions:
    # Class probabilities or values.
    predictions: np.ndarray
    targets: np.ndarray
    # None for a numeric target.
    classes: list[str] | None
    target: str
    # Which rows they are, in words.
    described: str


def describe_predictions(report: Report, scored: ScoredPredictions) -> None:
    if not scored.classes:
        _residuals(report, scored)
        return
    _confusion(report, scored, scored.classes)
    curve = reliability(scored.predictions, scored.targets.astype(int))
    report.add(
        "reliability",
        "Reliability of the probabilities",
        f"On {scored.described}. {charts.RELIABILITY}",
        charts.reliability({"": curve}, {"": look(0)}, len(scored.classes) == 2),
    )


def _confusion(report: Report, scored: ScoredPredictions, classes: list[str]) -> None:
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (scored.targets.astype(int), scored.predictions.argmax(1)), 1)
    caption = f"On {scored.described}."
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
        canvas.axes.set_xticks(range(len(names)), names, rotation=90 if upright else 0)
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


def _residuals(report: Report, scored: ScoredPredictions) -> None:
    shown = np.random.default_rng(0).permutation(len(scored.targets))[:MAX_DOTS]
    answers, truth = scored.predictions[shown], scored.targets[shown]
    canvas = Canvas(f"Predicted {scored.target or 'target'}", "Residual: true − predicted")
    canvas.axes.axhline(0, color=INK, linewidth=0.9)
    canvas.axes.plot(answers, truth - answers, "o", color=COLOURS[0], ms=2.6, mew=0, alpha=0.5)
    share = f"a random {MAX_DOTS:,} of " if len(scored.targets) > MAX_DOTS else ""
    caption = (
        f"On {share}{scored.described}, in the target's units. A trend or a funnel is structure "
        "that the model missed."
    )
    report.add("residuals", "Residuals", caption, canvas)
