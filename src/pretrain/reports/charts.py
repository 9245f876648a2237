"""The kinds of chart that several reports use. They take numbers and names, and no records."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pretrain.reports.canvas import COLOURS, GREY, HEIGHT, LINE, Canvas, Look
from pretrain.studies.wording import number

Curve = tuple[ArrayLike, ArrayLike]
# Values that span more than this factor are easier to read on a logarithmic axis.
WIDE_RANGE = 8
RELIABILITY = (
    "Each point is a group of rows with similar probabilities. On the diagonal, they came true as "
    "often as stated; below it, less often."
)


def spans_widely(values: ArrayLike, factor: float = WIDE_RANGE) -> bool:
    finite = np.asarray(values, float)[np.isfinite(values)]
    return bool(len(finite) and finite.min() > 0 and finite.max() > factor * finite.min())


def lines(
    curves: Mapping[str, Curve], looks: Mapping[str, Look], x: str, y: str, height: float = HEIGHT
) -> Canvas:
    """Against a count, such as steps. A curve without a name gets no key."""
    canvas = Canvas(x, y, height=height, legend={name: looks[name] for name in curves if name})
    for name, (along, values) in curves.items():
        count = np.size(values)
        marked = 1 if count <= 8 else slice(count // 8, None, count // 4)
        canvas.axes.plot(along, values, markevery=marked, **looks[name].style)
    canvas.count_along_x()
    if spans_widely(np.concatenate([values for _, values in curves.values()])):
        canvas.log_scale("y")
    return canvas


def mean_curve(curves: Sequence[Sequence[tuple[float, float]]]) -> Curve | None:
    """The mean of curves of (step, value), for as long as all of them lasted."""
    points = list(zip(*(curve for curve in curves if curve), strict=False))
    if not points:
        return None
    steps, values = np.mean(points, axis=1).T
    return steps, values


def learning_curves(curves: Mapping[str, Curve], looks: Mapping[str, Look]) -> Canvas:
    canvas = lines(curves, looks, "Supervised step", "Supervised training loss")
    # Runs differ most in their first steps.
    if spans_widely(np.concatenate([steps for steps, _ in curves.values()])):
        canvas.log_scale("x")
    return canvas


def reliability(
    curves: Mapping[str, Sequence[tuple[float, float]]],
    looks: Mapping[str, Look],
    two_classes: bool,
) -> Canvas:
    """Curves of (stated probability, observed frequency). One without a name gets no key."""
    subject = "the rarer class" if two_classes else "the answer given"
    legend = {name: looks[name] for name in curves if name}
    canvas = Canvas(f"Probability of {subject}", "Share that came true", legend=legend, height=2.8)
    top = max(max(point) for points in curves.values() for point in points)
    canvas.axes.plot([0, top], [0, top], color=GREY, linewidth=0.8)
    for name, points in curves.items():
        canvas.axes.plot(*np.array(points).T, linewidth=1.1, **looks[name].style)
    return canvas


def named_rows(names: Sequence[str], x: str, right: float = 0.22) -> Canvas:
    spacing = LINE * (1.6 if len(names) <= 8 else 1.05)
    return Canvas(x, rows=names, height=spacing * len(names), right=right)


def bars(
    names: Sequence[str], values: Sequence[float], x: str, colours: Sequence[str] = COLOURS[:1]
) -> Canvas:
    canvas = named_rows(names, x, right=0.55)
    canvas.axes.barh(range(len(names)), values, 0.62, color=colours)
    like = max(values)
    for row, value in enumerate(values):
        canvas.axes.annotate(
            number(value, like=like), (value, row), (3, 0), textcoords="offset points", va="center"
        )
    return canvas
