"""Drawing what a family shows of itself."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection

from pretrain.data.kinds import Inputs
from pretrain.families.exhibits import Exhibit, Histogram, Pictures, Series, Tree
from pretrain.reports import charts, previews
from pretrain.reports.canvas import COLOURS, EDGE, LINE, Canvas, Look
from pretrain.reports.content import Report
from pretrain.reports.subject import Subject

EXHIBIT_ROWS = 256
MAX_TREES = 4


def family_figures(report: Report, subject: Subject) -> None:
    """Those of the last objective on the data itself that has any."""
    x = subject.x[: min(EXHIBIT_ROWS, subject.limit // 2)]
    for stage, family in reversed(subject.run.pretrained.families.items()):
        # Behind a fixed front end, a family takes that front end's rows and not the data's.
        if family.span.start > 0 or family.span.blocks.in_shape != subject.inputs.shape:
            continue
        exhibits = family.exhibits(x)
        for index, exhibit in enumerate(exhibits, 1):
            words = re.findall("[a-z0-9]+", exhibit.title.lower())[:6]
            name = "-".join(["family", str(index), *words])
            caption = f"{exhibit.caption} From the stage {stage}."
            report.add(name, exhibit.title, caption, _drawn(exhibit, subject.inputs))
        if exhibits:
            return


def _drawn(exhibit: Exhibit, inputs: Inputs) -> Canvas:
    if isinstance(exhibit, Pictures):
        return previews.preview(exhibit.rows, inputs)
    if isinstance(exhibit, Histogram):
        canvas = Canvas(exhibit.quantity, "Count")
        counts, edges = np.histogram(exhibit.values.flatten().float().numpy(), 50)
        canvas.axes.stairs(counts, edges, fill=True, color=COLOURS[0])
        canvas.log_scale("y")
        return canvas
    if isinstance(exhibit, Series):
        values = exhibit.values.flatten().float().numpy()
        curve = np.arange(1, len(values) + 1), values
        key = Look(COLOURS[0], "o" if len(values) <= 8 else "")
        return charts.lines({"": curve}, {"": key}, exhibit.rank, exhibit.quantity)
    return dendrograms(exhibit.trees[:MAX_TREES])


def dendrograms(trees: Sequence[Tree]) -> Canvas:
    """One tree under another, with its words down the left and its merges to the right."""
    words: list[str] = []
    brackets = []

    def draw(tree: Tree) -> tuple[float, float]:
        """Return where the tree's root lies."""
        if isinstance(tree, str):
            words.append(tree)
            return 0, len(words) - 1
        (x_first, y_first), (x_second, y_second) = map(draw, tree)
        x = max(x_first, x_second) + 1
        brackets.append([(x_first, y_first), (x, y_first), (x, y_second), (x_second, y_second)])
        return x, (y_first + y_second) / 2

    depth = 1.0
    for tree in trees:
        depth = max(depth, draw(tree)[0])
        words.append("")
    canvas = Canvas(rows=words[:-1], height=0.8 * LINE * len(words), below=EDGE)
    canvas.axes.add_collection(LineCollection(brackets, colors=COLOURS[0]), autolim=False)
    canvas.axes.set_xlim(0, depth + 0.1)
    canvas.axes.set_axis_off()
    return canvas
