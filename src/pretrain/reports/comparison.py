"""A comparison's report: whether pretraining helped, by how much, and at what cost."""

import re

from pretrain.reports.comparison_figures import ComparisonFigures
from pretrain.reports.comparison_tables import full_table, paper_table
from pretrain.reports.content import HParams, Report
from pretrain.studies.measures import MEASURES, familiar_measure
from pretrain.studies.record import ComparisonRecord
from pretrain.studies.wording import counted, listed


def describe_comparison(report: Report, record: ComparisonRecord) -> None:
    figures = describe_outcome(report, record)
    if figures.rows:
        with report.attempt("the reliability"):
            figures.reliability()
        report.begin("For a paper")
        report.add_results(paper_table(record), ("table.md", "table.tex"))
        report.begin("Speed")
        for labels in sorted({figures.budgets[0], figures.budgets[-1]}):
            with report.attempt("the learning curves"):
                figures.learning(labels)
        with report.attempt("the times"):
            figures.times()
    report.begin("Protocol").facts = _protocol(record)

    measure = familiar_measure(record.design.measure)
    for run in record.runs:
        if run.problem is None:
            name = re.sub(r"[^\w()+-]", "_", f"{run.arm}_labels-{run.labels}_seed-{run.seed}")
            report.entries[f"hparams/{name}"] = HParams(
                {"arm": run.arm, "labels": run.labels, "seed": run.seed},
                {
                    f"{record.design.score_on}/{measure}": run.scores[measure],
                    "seconds": run.seconds,
                },
            )


def describe_outcome(report: Report, record: ComparisonRecord) -> ComparisonFigures:
    """The verdict, the table of gains and the main figures: what a notebook shows too."""
    design = record.design
    report.kind, report.title = "comparison", f"Does pretraining help on {design.data}?"
    if record.finished:
        # A paragraph for each budget comes first.
        count = len({row.labels for row in record.rows})
        report.answers, report.details = record.paragraphs[:count], record.paragraphs[count:]
    else:
        report.answers = [
            "There is no verdict yet. This comparison is unfinished, after "
            f"{len(record.runs):,} of {counted(design.planned_runs, 'run')}."
        ]
        if record.runs:
            report.details = ["The means so far may rest on different seeds."]
    report.warnings += [*design.warnings, *record.remarks()]

    report.begin("Results")
    report.add_results(full_table(record), ("table.csv",))
    figures = ComparisonFigures(report, record)
    if figures.rows:
        report.begin("Accuracy")
        with report.attempt("the errors"):
            figures.errors()
        for labels in figures.budgets:
            with report.attempt("the gains"):
                figures.gains(labels)
    return figures


def _protocol(record: ComparisonRecord) -> dict[str, str]:
    design = record.design
    trials = design.settings.get("trials")
    if design.folds:
        scoring = (
            f"{design.folds}-fold cross-validation, with other folds under each seed. A row's "
            "model saw neither its label nor its inputs."
        )
    else:
        scoring = f"On {design.score_on} rows, which took no part in preprocessing or training."
    facts = {"Data": design.data, "Scoring": scoring}
    if record.rows:
        budgets = listed(f"{labels:,}" for labels in sorted({row.labels for row in record.rows}))
        seeds = max(row.seeds for row in record.rows)
        facts["Labels"] = f"{budgets}, under {counted(seeds, 'seed')}."
    facts["Pairing"] = (
        "Under one seed, all arms have the same labelled rows, and each has a control that "
        "starts from random weights and has its network, augmentation and supervised steps"
        + (", until they are tuned." if trials else ".")
    )
    facts["Verdicts"] = (
        f"An arm helps or hurts if its gain in {MEASURES[design.measure].words} differs from 0 at "
        "the 5% level, after Holm's adjustment over arms and budgets. To help, it must beat each "
        "of its controls."
    )
    if trials:
        facts["Tuning"] = (
            f"Each arm and control had a search of up to {counted(trials, 'trial')} at each "
            "budget, fewer only if its space had no more settings, on validation rows "
            "whose labels are spent beside the budget, and ran with its winner."
        )
    if baselines := [name for name, arm in design.arms.items() if arm.role == "baseline"]:
        facts["Baselines"] = f"{listed(baselines)}, on the same labelled rows, with no verdict."
    facts |= {name: arm.description for name, arm in design.arms.items() if arm.description}
    if design.network:
        facts["Default network"] = design.network
    return facts
