"""A comparison's tables: one for a paper, and one with every gain and verdict."""

from pretrain.reports.content import with_unit
from pretrain.reports.tables import P_VALUE, ResultTable
from pretrain.studies.judging import SummaryRow
from pretrain.studies.measures import MEASURES, familiar_measure
from pretrain.studies.reading import Cell
from pretrain.studies.record import ComparisonRecord
from pretrain.studies.wording import number


def paper_table(record: ComparisonRecord) -> ResultTable:
    """Arms by budgets: first in error or RMSE, then in the tested measure if it is another."""
    tested = record.design.measure
    arms = list(dict.fromkeys(row.arm for row in record.rows))
    budgets = sorted({row.labels for row in record.rows})
    table = ResultTable(
        ["Arm"],
        [[arm] for arm in arms],
        f"Mean ± standard deviation over seeds, {_scored(record)}. The lowest of each column "
        "is bold, whether or not it is clearly lower.",
    )
    for measure in dict.fromkeys((familiar_measure(tested), tested)):
        like = record.typical_score(measure)
        for labels in budgets:
            rows = {row.arm: row for row in record.rows if row.labels == labels}
            means = [row.score(measure)[0] for row in rows.values() if not row.failed]
            best = number(min(mean or 0 for mean in means), like=like) if means else None
            column = len(table.columns)
            name = with_unit(MEASURES[measure].words, MEASURES[measure].unit)
            table.columns.append(f"{name}, {labels:,} labels")
            for index, arm in enumerate(arms):
                cell = _mean_and_sd(rows[arm], measure, like) if arm in rows else ""
                table.rows[index].append(cell)
                # Compared as printed, so that equal figures are marked alike.
                if cell.partition(" ")[0] == best:
                    table.bold.append((index, column))
    return table


def full_table(record: ComparisonRecord) -> ResultTable:
    tested = record.design.measure
    familiar = familiar_measure(tested)
    main = with_unit(f"{record.design.scoring} {MEASURES[familiar].words}", MEASURES[familiar].unit)
    other = with_unit(MEASURES[tested].words, MEASURES[tested].unit)
    controls = {row.measure_control for row in record.rows} - {None}
    groups = record.groups()
    lines: list[dict[str, Cell]] = []
    for row in record.rows:
        runs = groups[row.arm, row.labels]
        lines.append(
            {
                "Labels": row.labels,
                "Arm": row.arm,
                "Verdict": row.verdict,
                main: row.mean,
                "SD": row.sd,
                "AUC": row.auc,
                "F1": row.f1,
                other: row.measure_mean if tested != familiar else None,
                "Control": row.measure_control if len(controls) > 1 else None,
                "Gain": row.measure_gain,
                "95% from": row.measure_ci_low,
                "95% to": row.measure_ci_high,
                P_VALUE: row.p_adjusted,
                "Seeds": row.seeds,
                "Seconds": None if row.failed else sum(run.seconds for run in runs) / len(runs),
            }
        )
    caption = "Means and standard deviations over seeds."
    if controls:
        rival = next(iter(controls)) if len(controls) == 1 else "the control"
        caption += f" The gain is the {MEASURES[tested].words} of {rival} minus the arm's."
    like = dict.fromkeys((main, "SD"), record.typical_score(familiar))
    like |= dict.fromkeys((other, "Gain", "95% from", "95% to"), record.typical_score(tested))
    return ResultTable.of(lines, caption, like | {"AUC": 0.5, "F1": 0.5, "Seconds": 1})


def _scored(record: ComparisonRecord) -> str:
    design = record.design
    return (
        f"by {design.folds}-fold cross-validation" if design.folds else f"on {design.score_on} rows"
    )


def _mean_and_sd(row: SummaryRow, measure: str, like: float) -> str:
    if row.failed:
        return "failed"
    return " ± ".join(number(value, like=like) for value in row.score(measure) if value is not None)
