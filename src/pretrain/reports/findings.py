"""What a run's model learned, seen by sending a sample of its data through it."""

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from pretrain.data.kinds.table import TableInputs
from pretrain.errors import UserError
from pretrain.reports import charts, previews, units
from pretrain.reports.canvas import COLOURS, GREY, Canvas, Look, look
from pretrain.reports.codes import principal_plane
from pretrain.reports.content import Report
from pretrain.reports.exhibits import family_figures
from pretrain.reports.predictions import ScoredPredictions, describe_predictions
from pretrain.reports.probes import probe_by_block
from pretrain.reports.subject import Subject
from pretrain.reports.typical import MAX_COLUMNS, sum_by_column, typical_rows
from pretrain.studies.reading import target_name

MAP_ROWS = 800
PALE = "#c3c9d1"


def describe_model(report: Report, subject: Subject, predictions: bool) -> None:
    """With `predictions`, also predict the sample, for a run that saved no predictions."""
    parts = {
        "the linear probe": probe_by_block,
        "the check for dead units": units.dead,
        "the filters": units.filters,
        "the units": units.responses,
        "the reconstructions": reconstructions,
        "the map of the codes": _code_map,
        "the family's own figures": family_figures,
        "the typical rows": typical_rows,
    }
    if predictions and subject.run.network and len(subject.data.scored.rows):
        report.begin("Predictions")
        with report.attempt("the predictions"), subject.examined("the predictions"):
            truth, target = subject.sample.targets.numpy(), target_name(subject.config.data.target)
            scored = ScoredPredictions(
                subject.predictions, truth, subject.run.classes, target, subject.described
            )
            describe_predictions(report, scored)
    report.begin("What it learned")
    for what, part in parts.items():
        with report.attempt(what), subject.examined(what):
            part(report, subject)


def reconstructions(report: Report, subject: Subject) -> None:
    family, inputs = subject.run.pretrained.data_family, subject.inputs
    if inputs.kind == "text" or family.span.blocks.in_shape != inputs.shape:
        return
    table = isinstance(inputs, TableInputs)
    x = subject.x if table else subject.x[: previews.across(inputs)]
    corrupted = None if table else family.corrupted(x)
    try:
        rebuilt = family.reconstruct(x if corrupted is None else corrupted)
    except UserError:
        # The family has no decoder.
        return
    if isinstance(inputs, TableInputs):
        _column_errors(report, subject, inputs, rebuilt)
        return
    rows, source = [("Input", x), ("Rebuilt", rebuilt)], "the input"
    if corrupted is not None:
        rows.insert(1, ("Corrupted", corrupted))
        source = "an input corrupted as in training"
    caption = f"What the decoder makes of {source}, {subject.moment}."
    report.add("reconstructions", "Reconstructions", caption, previews.preview(rows, inputs))


def _column_errors(report: Report, subject: Subject, inputs: TableInputs, rebuilt: Tensor) -> None:
    squares = torch.stack(
        [(subject.x - guess).square().mean(0) for guess in (rebuilt, subject.x.mean(0))]
    )
    errors, variances = sum_by_column(inputs, squares).numpy()
    varying = np.flatnonzero(variances > 1e-8)
    if not len(varying):
        return
    shares = 100 * errors[varying] / variances[varying]
    worst, names = np.argsort(-shares)[:MAX_COLUMNS], inputs.names
    which = ""
    if len(worst) < len(varying):
        which = f" The worst {len(worst)} of {len(varying):,} columns."
    report.add(
        "columns",
        "Reconstruction error by column",
        f"On {subject.described}, {subject.moment}. At 100%, the decoder does no better than "
        f"the column's mean.{which}",
        charts.bars(
            [names[k] for k in varying[worst]],
            shares[worst].tolist(),
            "Squared error (% of variance)",
        ),
    )


def _code_map(report: Report, subject: Subject) -> None:
    features = subject.stack.read([code[:MAP_ROWS] for code in subject.codes])
    plane, shares = principal_plane(features)
    points, targets = plane.numpy(), subject.sample.targets[:MAP_ROWS].numpy()
    x, y = (f"Component {k} ({share:.0%} of variance)" for k, share in enumerate(shares, 1))
    caption = (
        f"The codes that a head reads, {subject.moment}, on their first two principal components."
    )
    if subject.data.classes is None and not np.isnan(targets).all():
        canvas = Canvas(x, y, height=2.8, right=0.9)
        colours = colormaps["viridis"].with_extremes(bad=PALE)
        dots = canvas.axes.scatter(
            points[:, 0], points[:, 1], 9, targets, cmap=colours, linewidths=0, plotnonfinite=True
        )
        canvas.colour_bar(dots, target_name(subject.config.data.target) or "Target")
    else:
        groups = _class_groups(targets, subject.data.classes or [])
        legend = {name: key for name, key, _ in groups} if len(groups) > 1 else {}
        canvas = Canvas(x, y, height=2.8, legend=legend)
        for _, key, members in reversed(groups):
            canvas.axes.plot(
                *points[members].T, markersize=3.2, markeredgewidth=0, alpha=0.85, **key.style
            )
    canvas.axes.grid(False)
    report.add("codes", "Map of the codes", caption, canvas)


def _class_groups(targets: np.ndarray, classes: list[str]) -> list[tuple[str, Look, np.ndarray]]:
    """The commonest classes, each with its look and its rows; then all other rows together."""
    counts = np.bincount(targets[~np.isnan(targets)].astype(int))
    shown = sorted(k for k in np.argsort(-counts, kind="stable")[: len(COLOURS)] if counts[k])
    groups = [
        (classes[k], look(n)._replace(linestyle=""), targets == k) for n, k in enumerate(shown)
    ]
    rest = ~np.isin(targets, shown)
    if rest.any():
        name = "no label" if np.isnan(targets[rest]).all() else "other classes"
        groups.append((name, Look(PALE if groups else GREY, "o", ""), rest))
    return groups
