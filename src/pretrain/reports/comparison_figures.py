"""A comparison's figures. An arm has the same colour and marker in all of them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pretrain.reports import charts
from pretrain.reports.canvas import GREY, INK, MARKERS, Canvas, Look, look
from pretrain.reports.content import Report, capitalised, with_unit
from pretrain.studies.design import Design
from pretrain.studies.gains import seed_margin
from pretrain.studies.judging import SummaryRow
from pretrain.studies.measures import MEASURES, familiar_measure
from pretrain.studies.record import ComparisonRecord
from pretrain.studies.wording import number

# A baseline this many times worse than every network would flatten the figure.
OFF_SCALE = 3


class ComparisonFigures:
    """Each public method adds one figure to the report."""

    def __init__(self, report: Report, record: ComparisonRecord) -> None:
        self.report, self.record, self.design = report, record, record.design
        self.rows = [row for row in record.rows if not row.failed]
        self.budgets = sorted({row.labels for row in self.rows})
        self.runs = record.groups()
        self.looks = _looks(record.design)

    def errors(self) -> None:
        measure = MEASURES[familiar_measure(self.design.measure)]
        by_arm: dict[str, list[SummaryRow]] = defaultdict(list)
        for row in self.rows:
            by_arm[row.arm].append(row)
        worst = max((row.mean or 0 for row in self.rows if row.kind != "baseline"), default=0)
        lowest = {arm: min(row.mean or 0 for row in rows) for arm, rows in by_arm.items()}
        hidden = [arm for arm in by_arm if lowest[arm] > OFF_SCALE * worst > 0]
        shown = {arm: rows for arm, rows in by_arm.items() if arm not in hidden}

        caption = "Lower is better."
        if any(row.sd is not None for row in self.rows):
            caption += " Means over seeds, with 95% intervals for the seeds' share of chance."
        if hidden:
            names = ", ".join(f"{arm} ({number(lowest[arm])}{measure.unit})" for arm in hidden)
            caption += f" Off the scale: {names}."
        quantity = with_unit(
            f"{self.design.scoring} {measure.words}", measure.unit or self.design.target
        )
        if len(self.budgets) > 1:
            title, canvas = "against labels", self._errors_by_budget(shown, quantity)
        else:
            title, canvas = (
                f"with {self.budgets[0]:,} labels",
                charts.named_rows([*shown], quantity),
            )
            means, margins = _means_and_margins([rows[0] for rows in shown.values()])
            self._intervals(canvas, list(shown), means, means - margins, means + margins)
        self.report.add("errors", f"{capitalised(measure.words)} {title}", caption, canvas)

    def gains(self, labels: int) -> None:
        measure = MEASURES[self.design.measure]
        by_seed = {row.arm: self._seed_gains(row) for row in self._at(labels)}
        rows = [row for row in self._at(labels) if by_seed[row.arm] and row.kind != "baseline"]
        if not rows:
            return
        arms = [row.arm for row in rows]
        controls = {row.measure_control or row.control for row in rows}
        rival = controls.pop() if len(controls) == 1 else "its control"
        unit = "points" if measure.unit == "%" else self.design.target
        canvas = charts.named_rows(arms, with_unit(f"Gain in {measure.words} over {rival}", unit))
        canvas.axes.axvline(0, color=INK, linewidth=0.9)
        dots = [(gain, index) for index, arm in enumerate(arms) for gain in by_seed[arm]]
        colours = [self.looks[arms[index]].color for _, index in dots]
        along, down = np.array(dots).T
        canvas.axes.scatter(along, down + 0.27, 9, colours, alpha=0.6, linewidths=0)
        ends = np.array([(row.measure_ci_low, row.measure_ci_high) for row in rows], float).T
        self._intervals(canvas, arms, np.array([np.mean(by_seed[arm]) for arm in arms]), *ends)
        caption = "Right of zero is better than the control. Each dot is one seed's paired gain."
        if not np.isnan(ends).all():
            caption += " Bars are 95% intervals over seeds and scored rows, each taken on its own."
        self.report.add(f"gains-{labels}", f"Gains with {labels:,} labels", caption, canvas)

    def reliability(self) -> None:
        # A constant answer has a single point, and no curve.
        curves = {arm: points for arm, points in self.record.reliability.items() if len(points) > 1}
        if not curves:
            return
        caption = f"With {self.budgets[-1]:,} labels. {charts.RELIABILITY}"
        if not self.design.folds and self.design.measure != "brier":
            caption += " These are the arms as they were trained, before any calibration."
        two_classes = any(row.auc is not None for row in self.rows)
        canvas = charts.reliability(curves, self.looks, two_classes)
        self.report.add("reliability", "Reliability of the probabilities", caption, canvas)

    def learning(self, labels: int) -> None:
        curves = {}
        for row in self._at(labels):
            if curve := charts.mean_curve([run.curve for run in self.runs[row.arm, labels]]):
                curves[row.arm] = curve
        if curves:
            self.report.add(
                f"learning-{labels}",
                f"Learning curves with {labels:,} labels",
                "The loss on the labelled training rows, averaged over seeds. A curve that falls "
                "sooner fits them faster, which need not mean a lower error on new rows.",
                charts.learning_curves(curves, self.looks),
            )

    def times(self) -> None:
        labels = self.budgets[-1]
        arms = [row.arm for row in self._at(labels)]
        seconds = [float(np.mean([run.seconds for run in self.runs[arm, labels]])) for arm in arms]
        included = "pretraining and all its folds" if self.design.folds else "pretraining"
        self.report.add(
            "times",
            "What each arm cost",
            f"The mean time of one run with {labels:,} labels, its {included} included.",
            charts.bars(arms, seconds, "Wall time (s)", [self.looks[arm].color for arm in arms]),
        )

    def _at(self, labels: int) -> list[SummaryRow]:
        return [row for row in self.rows if row.labels == labels]

    def _seed_gains(self, row: SummaryRow) -> list[float]:
        """Under each seed that both the arm and its control have finished."""
        own, control = (
            {run.seed: run.scores.get(row.measure) for run in self.runs.get((name, row.labels), [])}
            for name in (row.arm, row.measure_control or row.control or "")
        )
        pairs = [(control.get(seed), score) for seed, score in own.items()]
        return [theirs - ours for theirs, ours in pairs if theirs is not None and ours is not None]

    def _errors_by_budget(self, arms: dict[str, list[SummaryRow]], quantity: str) -> Canvas:
        looks = {arm: self.looks[arm] for arm in arms}
        canvas = Canvas("Labelled rows", quantity, legend=looks, height=2.7)
        # Arms stand side by side at each budget, so that their intervals can be told apart.
        room = np.diff(np.log(self.budgets)).min() * min(0.5, 0.03 * len(arms))
        shifts = room * (np.arange(len(arms)) - (len(arms) - 1) / 2) / len(arms)
        stems = []
        for (arm, rows), shift in zip(arms.items(), shifts, strict=True):
            along = np.log([row.labels for row in rows]) + shift
            means, margins = _means_and_margins(rows)
            canvas.axes.plot(along, means, linewidth=1.1, **looks[arm].style)
            stems += [(*stem, looks[arm].color) for stem in zip(along, means, margins, strict=True)]
        along, means, margins, colours = map(np.array, zip(*stems, strict=True))
        canvas.axes.vlines(along, means - margins, means + margins, colours.tolist(), linewidth=1.1)
        canvas.axes.set_xticks(np.log(self.budgets), [f"{labels:,}" for labels in self.budgets])
        if charts.spans_widely([means - margins, means + margins], 4):
            canvas.log_scale("y")
        return canvas

    def _intervals(
        self,
        canvas: Canvas,
        arms: Sequence[str],
        means: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
    ) -> None:
        looks = [self.looks[arm] for arm in arms]
        canvas.axes.hlines(range(len(arms)), low, high, [key.color for key in looks], linewidth=1.8)
        for row, (key, mean) in enumerate(zip(looks, means, strict=True)):
            canvas.axes.plot(mean, row, markersize=6, **key.style)


def _means_and_margins(rows: Sequence[SummaryRow]) -> np.ndarray:
    return np.array([(r.mean, seed_margin(r.sd, r.seeds) if r.sd else 0) for r in rows]).T


def _looks(design: Design) -> dict[str, Look]:
    """Colour is for the pretrained arms; controls are dark, and baselines grey."""
    names = defaultdict(list)
    for name, arm in design.arms.items():
        names[arm.role].append(name)
    looks = {name: look(index) for index, name in enumerate(names["pretrained"])}
    for index, name in enumerate(names["control"]):
        turn, marker = divmod(index, len(MARKERS))
        dashes = "-" if index == 0 else ("--", "-.", ":")[turn % 3]
        looks[name] = Look(INK, MARKERS[marker], dashes)
    for index, name in enumerate(names["baseline"]):
        looks[name] = Look(GREY, "<>*phd"[index % 6], ":")
    return looks
