"""A comparison's report: whether pretraining helped, by how much, and at what cost."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import special

from pretrain.reports import charts
from pretrain.reports.canvas import GREY, INK, MARKERS, Canvas, Look, look
from pretrain.reports.content import Entry, Report, counted, with_unit
from pretrain.reports.records import (
    MEASURES,
    Record,
    data_name,
    network_name,
    read_mapping,
    read_rows,
    supervised_curve,
    target_name,
)
from pretrain.reports.tables import Table
from pretrain.studies.arms import BASELINES, CONTROL
from pretrain.studies.statistics import ALPHA
from pretrain.studies.verdict import number

# A baseline this many times worse than every network would flatten the figure.
OFF_SCALE = 3
EXTRA_CONTROLS = {
    "time": "A further control, which gets the arm's whole training time as supervised steps.",
    "slow": "A further control, whose blocks fine-tune at the arm's lower rate.",
}


@dataclass
class Group:
    """An arm at one label budget."""

    arm: str
    labels: int
    runs: list[Record] = field(default_factory=list)
    # By seed; empty if any run failed, since a mean of the survivors would flatter the arm.
    scores: dict[int, float] = field(default_factory=dict)
    # Its line of summary.csv, once the comparison has finished.
    summary: Record = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.scores.values())))

    @property
    def seconds(self) -> float:
        return float(np.mean([run["seconds"] for run in self.runs]))


def margin(scores: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for the mean; 0 for a single score."""
    if (count := len(scores)) < 2:
        return 0.0
    return float(special.stdtrit(count - 1, 1 - ALPHA / 2) * np.std(scores, ddof=1) / count**0.5)


def describe_comparison(report: Report) -> None:
    study = Comparison(report.folder)
    report.kind, report.title = "comparison", f"Does pretraining help on {study.data}?"
    _answer(report, study)
    scored = [group for group in study.groups.values() if group.scores]
    budgets = sorted({group.labels for group in scored})
    if scored:
        report.begin("Accuracy")
        with report.attempt("the errors"):
            _errors(report, study, scored)
        for labels in budgets:
            with report.attempt("the gains"):
                _gains(report, study, [group for group in scored if group.labels == labels])
    report.begin("Results")
    report.add_results(_table(study))
    if scored:
        report.begin("Speed")
        for labels in sorted({budgets[0], budgets[-1]}):
            with report.attempt("the learning curves"):
                _curves(report, study, [group for group in scored if group.labels == labels])
        with report.attempt("the times"):
            _times(report, study, [group for group in scored if group.labels == budgets[-1]])
    report.begin("Protocol").facts = _protocol(study)
    for run in study.runs:
        if run["status"] == "done":
            settings = {key: run[key] for key in ("arm", "labels", "seed")}
            scores = {study.measure.lower().replace(" ", "/"): run[study.score]}
            name = re.sub(r"[^\w()+-]", "_", "{arm}_labels-{labels}_seed-{seed}".format(**run))
            report.entries[f"hparams/{name}"] = Entry(
                settings, scores | {"seconds": run["seconds"]}
            )


class Comparison:
    """The records of a comparison, finished or not."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = read_mapping(folder / "study.yaml")
        self.runs = read_rows(folder / "runs.csv")
        verdict = folder / "verdict.txt"
        self.verdict = verdict.read_text("utf-8").splitlines() if verdict.is_file() else []
        self.first = next((run for run in self.runs if run["folder"]), {})
        self.config = read_mapping(folder / self.first.get("folder", "") / "config.yaml")
        self.data = (
            self.settings.get("data") or (self.config and data_name(self.config)) or "this data"
        )
        self.score = "rmse" if self.runs and "rmse" in self.runs[0] else "error"
        name, self.unit = MEASURES[self.score]
        self.measure = self.settings.get("measure", f"{self.config.get('score_on', 'test')} {name}")
        # An RMSE is in the target's units.
        self.axis_unit = self.unit or target_name(self.config.get("data", {}).get("target"))
        self.groups = self._grouped(read_rows(folder / "summary.csv") if self.verdict else [])
        self.looks = _looks(list(dict.fromkeys(group.arm for group in self.groups.values())))

    def _grouped(self, summary: Sequence[Record]) -> dict[tuple[str, int], Group]:
        # Parallel runs end in any order, so the summary's is taken where there is one.
        groups = {
            (row["arm"], row["labels"]): Group(row["arm"], row["labels"], summary=row)
            for row in summary
        }
        for run in sorted(self.runs, key=lambda run: (run["labels"], run["arm"] in BASELINES)):
            key = run["arm"], run["labels"]
            groups.setdefault(key, Group(*key)).runs.append(run)
        for group in groups.values():
            if all(run["status"] == "done" for run in group.runs):
                group.scores = {run["seed"]: run[self.score] for run in group.runs}
        return groups

    def control_of(self, group: Group) -> Group | None:
        """Until the summary says which control is matched to an arm, it is the study's own."""
        name = group.summary["control"] if group.summary else self.settings["control"]
        return self.groups.get((name, group.labels)) if name != group.arm else None


def _looks(arms: Sequence[str]) -> dict[str, Look]:
    """Colour is for the arms on trial; controls are dark, and baselines grey."""
    controls = [arm for arm in arms if re.fullmatch(rf"{CONTROL}(.*\(.+\))?", arm)]
    tried = [arm for arm in arms if arm not in (*controls, *BASELINES)]
    looks = {arm: look(index) for index, arm in enumerate(tried)}
    for index, arm in enumerate(controls):
        turn, marker = divmod(index, len(MARKERS))
        dashes = "-" if arm == CONTROL else ("--", "-.", ":")[turn % 3]
        looks[arm] = Look(INK, MARKERS[marker], dashes)
    return looks | {arm: Look(GREY, "<>*"[index % 3], ":") for index, arm in enumerate(BASELINES)}


def _answer(report: Report, study: Comparison) -> None:
    if study.verdict:
        report.answers = study.verdict
    else:
        planned = study.settings.get("planned_runs")
        so_far = (
            f"{len(study.runs):,} of {planned:,} runs"
            if planned
            else counted(len(study.runs), "run")
        )
        report.answers = [
            f"There is no verdict yet. This comparison is unfinished, after {so_far}."
        ]
        report.details = ["The means so far may rest on different seeds."] * bool(study.runs)
    failures: dict[tuple[str, str], int] = defaultdict(int)
    for run in study.runs:
        if run["status"] != "done":
            failures[run["arm"], run.get("problem", "")] += 1
    for (arm, problem), count in failures.items():
        report.warnings.append(f"{arm} failed in {counted(count, 'run')}: {problem}")


def _errors(report: Report, study: Comparison, groups: Sequence[Group]) -> None:
    worst = max((group.mean for group in groups if group.arm not in BASELINES), default=np.inf)
    by_arm: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        by_arm[group.arm].append(group)
    lowest = {arm: min(group.mean for group in own) for arm, own in by_arm.items()}
    hidden = [arm for arm in by_arm if lowest[arm] > OFF_SCALE * worst > 0]
    shown = {arm: own for arm, own in by_arm.items() if arm not in hidden}
    budgets = sorted({group.labels for group in groups})
    draw = _errors_by_budget if len(budgets) > 1 else _errors_by_arm
    caption = "Lower is better."
    if study.settings["seeds"] > 1:
        caption = f"Means over seeds, with 95% intervals for the seeds' share of chance. {caption}"
    if hidden:
        names = ", ".join(f"{arm} ({number(lowest[arm])}{study.unit})" for arm in hidden)
        caption += f" Off the scale: {names}."
    title = "Error against labels" if len(budgets) > 1 else f"Error with {budgets[0]:,} labels"
    report.add("errors", title, caption, draw(study, shown))


def _errors_by_arm(study: Comparison, arms: dict[str, list[Group]]) -> Canvas:
    canvas = charts.named_rows(list(arms), with_unit(study.measure, study.axis_unit))
    groups = [own[0] for own in arms.values()]
    means, margins = _means_and_margins(groups)
    _intervals(canvas, [study.looks[arm] for arm in arms], means, means - margins, means + margins)
    return canvas


def _errors_by_budget(study: Comparison, arms: dict[str, list[Group]]) -> Canvas:
    looks = {arm: study.looks[arm] for arm in arms}
    canvas = Canvas(
        "Labelled rows", with_unit(study.measure, study.axis_unit), legend=looks, height=2.7
    )
    budgets = sorted({group.labels for own in arms.values() for group in own})
    # Arms stand side by side at each budget, so that their intervals can be told apart.
    room = np.diff(np.log(budgets)).min() * min(0.5, 0.03 * len(arms))
    shifts = room * (np.arange(len(arms)) - (len(arms) - 1) / 2) / len(arms)
    stems = []
    for (arm, own), shift in zip(arms.items(), shifts, strict=True):
        along = np.log([group.labels for group in own]) + shift
        means, margins = _means_and_margins(own)
        canvas.axes.plot(along, means, linewidth=1.1, **looks[arm].style)
        stems += [(*stem, looks[arm].color) for stem in zip(along, means, margins, strict=True)]
    along, means, margins, colours = map(np.array, zip(*stems, strict=True))
    canvas.axes.vlines(along, means - margins, means + margins, colours.tolist(), linewidth=1.1)
    canvas.axes.set_xticks(np.log(budgets), [f"{labels:,}" for labels in budgets])
    if charts.spans_widely([means - margins, means + margins], 4):
        canvas.log_scale("y")
    return canvas


def _means_and_margins(groups: Sequence[Group]) -> np.ndarray:
    return np.array([(group.mean, margin(list(group.scores.values()))) for group in groups]).T


def _intervals(
    canvas: Canvas, looks: Sequence[Look], means: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    canvas.axes.hlines(range(len(looks)), low, high, [key.color for key in looks], linewidth=1.8)
    for row, (key, mean) in enumerate(zip(looks, means, strict=True)):
        canvas.axes.plot(mean, row, markersize=6, **key.style)


def _gains(report: Report, study: Comparison, groups: Sequence[Group]) -> None:
    paired = []
    for group in groups:
        control = study.control_of(group)
        if control and group.arm not in BASELINES:
            seeds = sorted(group.scores.keys() & control.scores.keys())
            if gains := [control.scores[seed] - group.scores[seed] for seed in seeds]:
                paired.append((group, control.arm, gains))
    if not paired:
        return
    arms, controls, by_seed = zip(*paired, strict=True)
    rival = controls[0] if len(set(controls)) == 1 else "its control"
    unit = "percentage points" if study.unit == "%" else study.axis_unit
    canvas = charts.named_rows([group.arm for group in arms], with_unit(f"Gain over {rival}", unit))
    canvas.axes.axvline(0, color=INK, linewidth=0.9)
    looks = [study.looks[group.arm] for group in arms]
    rows = np.repeat(range(len(arms)), list(map(len, by_seed)))
    colours = [looks[row].color for row in rows]
    canvas.axes.scatter(np.concatenate(by_seed), rows + 0.27, 9, colours, alpha=0.6, linewidths=0)
    ends = np.array([[g.summary.get(end) for g in arms] for end in ("ci_low", "ci_high")], float)
    _intervals(canvas, looks, np.array([np.mean(gains) for gains in by_seed]), *ends)
    caption = "Right of zero is better than the control. Each dot is one seed's paired gain."
    if not np.isnan(ends).all():
        caption += " Bars are 95% intervals over seeds and scored rows, each taken on its own."
    labels = groups[0].labels
    report.add(f"gains-{labels}", f"Gains with {labels:,} labels", caption, canvas)


def _curves(report: Report, study: Comparison, groups: Sequence[Group]) -> None:
    curves = {}
    for group in groups:
        folders = [study.folder / run["folder"] for run in group.runs if run["folder"]]
        if curve := supervised_curve(folders):
            curves[group.arm] = curve
    if curves:
        labels = groups[0].labels
        report.add(
            f"learning-{labels}",
            f"Learning curves with {labels:,} labels",
            "The loss on the labelled training rows, averaged over seeds. A curve that falls "
            "sooner fits them faster, which need not mean a lower error on new rows.",
            charts.learning_curves(curves, study.looks),
        )


def _times(report: Report, study: Comparison, groups: Sequence[Group]) -> None:
    arms = [group.arm for group in groups]
    colours = [study.looks[arm].color for arm in arms]
    report.add(
        "times",
        "What each arm cost",
        f"The mean time of one run with {groups[0].labels:,} labels, its pretraining included.",
        charts.bars(arms, [group.seconds for group in groups], "Wall time (s)", colours),
    )


def _table(study: Comparison) -> Table:
    controls = {group.summary.get("control") for group in study.groups.values()} - {None, ""}
    lines = []
    for group in study.groups.values():
        row, scores = group.summary, list(group.scores.values())
        lines.append(
            {
                "Labels": group.labels,
                "Arm": group.arm,
                "Verdict": row.get("verdict") if scores else "failed",
                with_unit(study.measure, study.unit): group.mean if scores else None,
                "SD": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
                "Control": row.get("control") if len(controls) > 1 else None,
                "Gain": row.get("gain"),
                "95% from": row.get("ci_low"),
                "95% to": row.get("ci_high"),
                "Holm p": row.get("p_adjusted"),
                "Seeds": len(group.runs),
                "Seconds": group.seconds if scores else None,
            }
        )
    rival = next(iter(controls)) if len(controls) == 1 else "the control"
    gain = f" The gain is the error of {rival} minus the arm's." * bool(controls)
    return Table.of(lines, f"Means and standard deviations over seeds.{gain}")


def _protocol(study: Comparison) -> dict[str, str]:
    budgets = " and ".join(f"{labels:,}" for labels in study.settings["labels"])
    facts = {
        "Data": f"{study.data}. The scored rows took no part in preprocessing or training.",
        "Labels": f"{budgets}, under {counted(study.settings['seeds'], 'seed')}.",
        "Pairing": "Under one seed, all arms have the same labelled rows, and each has a control "
        "that starts from random weights and has its network, hints and supervised steps"
        + (", until they are tuned." if study.settings.get("trials") else "."),
        "Verdicts": "An arm helps or hurts if its gain differs from 0 at the 5% level, after "
        "Holm's adjustment over arms and budgets. To help, it must beat each of its controls.",
    }
    for kind, meaning in EXTRA_CONTROLS.items():
        if any(arm.startswith(f"{CONTROL}+{kind}(") for arm in study.looks):
            facts[f"{CONTROL}+{kind}"] = meaning
    if trials := study.settings.get("trials"):
        facts["Tuning"] = (
            f"Each arm and control had a search of up to {counted(trials, 'trial')} at each "
            "budget, fewer only if its space had no more settings, on validation rows "
            "whose labels are spent beside the budget, and ran with its winner."
        )
    if study.settings["baselines"]:
        facts["Baselines"] = f"{', '.join(BASELINES)}: classical models on the same labelled rows."
    if config := study.config:
        facts[f"Network of {study.first['arm']}"] = (
            f"{network_name(config)}, on {config['device']} in {config['precision']}."
        )
    return facts
