"""Results in the terminal. Names and paths are printed as text, never as markup."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pretrain.errors import printable, say
from pretrain.storage.record import RunRecord
from pretrain.studies.judging import SummaryRow
from pretrain.studies.measures import MEASURES, familiar_measure
from pretrain.studies.record import ComparisonRecord
from pretrain.studies.wording import number

# A log file has no width, and a table there must not be folded to fit one.
UNLIMITED_WIDTH = 400
SHOWN_TRIALS = 4
PERCENTAGES = {"error", "balanced_accuracy", "majority_error"}
SHORT_NAMES = {"balanced_error": "bal. error", "brier": "Brier", "mae": "MAE"}
TEXT_COLUMNS = {"arm", "control", "verdict", "settings", "status"}


def show_run(record: RunRecord, score_on: str) -> None:
    for stage in record.stages:
        held_out = f"; held out: {_scores(stage.held_out)}" if stage.held_out else ""
        cost = f"{stage.steps:,} steps in {stage.seconds:.1f} s"
        cost = f"from the cache, saving {cost}" if stage.cached else cost
        say(f"{stage.name}: {cost}{held_out}")
    for note in record.notes:
        say(f"Note: {note}")
    if record.scores:
        say(f"With {record.labels:,} labels, {score_on} {_scores(record.scores)}")


def show_grid(rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row if key != "problem"))
    _table(columns, ([_cell(row.get(column)) for column in columns] for row in rows))
    for row in rows:
        if "problem" in row:
            say(f"Job {row['job']} {row['status']}: {row['problem']}")


def show_comparison(record: ComparisonRecord) -> None:
    """A comparison's table, its failures and notes, and its verdict."""
    lines = [_result_cells(row, record) for row in record.rows]
    columns = [name for name in lines[0] if any(line[name] for line in lines)]
    for name in ("control", "parameters"):
        if len({line[name] for line in lines} - {""}) == 1:
            columns.remove(name)
    # Better fewer columns than figures folded over two lines; summary.csv has them all.
    widths = {name: 2 + max(len(name), *(len(line[name]) for line in lines)) for name in columns}
    for name in ("parameters", "F1", "AUC", "95% interval"):
        if name in columns and sum(widths[column] for column in columns) - 2 > _console().width:
            columns.remove(name)
    _table(columns, ([line[name] for name in columns] for line in lines), sections=True)
    remarks = [*_descriptions(record), *record.remarks()]
    if remarks:
        for remark in (*remarks, ""):
            say(remark)
    for paragraph in record.paragraphs:
        _console().print(printable(paragraph), end="\n\n")


def _descriptions(record: ComparisonRecord) -> list[str]:
    """A line for each row whose name alone says little."""
    arms = record.design.arms
    return [f"{name}: {arm.description}" for name, arm in arms.items() if arm.description]


def _result_cells(row: SummaryRow, record: ComparisonRecord) -> dict[str, str]:
    """The tested measure comes last among the scores, next to its gain and its verdict."""

    def mean_and_sd(measure: str) -> str:
        like = record.typical_score(measure)
        return " ± ".join(number(v, like=like) for v in row.score(measure) if v is not None)

    familiar, design = familiar_measure(row.measure), record.design
    scoring = "CV" if design.folds else design.score_on
    cells = {
        "labels": str(row.labels),
        "arm": row.arm,
        "parameters": f"{row.parameters:,}" if row.parameters else "",
        "AUC": number(row.auc, like=0.5),
        "F1": number(row.f1, like=0.5),
        f"{scoring} {MEASURES[familiar].words}": mean_and_sd(familiar),
    }
    if row.measure != familiar:
        cells[SHORT_NAMES[row.measure]] = mean_and_sd(row.measure)
    ends = (row.measure_gain, row.measure_ci_low, row.measure_ci_high)
    gain, low, high = (number(value, "+", record.typical_score(row.measure)) for value in ends)
    return cells | {
        "control": row.measure_control or "",
        "gain" if row.measure == familiar else f"{SHORT_NAMES[row.measure]} gain": gain,
        "95% interval": f"{low} to {high}" if low else "",
        "verdict": row.verdict or f"({row.kind})",
    }


def show_sweep(
    rows: Sequence[Mapping[str, Any]], best: Mapping[str, Any], about: Mapping[str, Any]
) -> None:
    measure, keys = about["measure"], list(best["settings"])
    done = sorted((row for row in rows if row["status"] == "done"), key=lambda row: row["score"])
    shown = done[:SHOWN_TRIALS] + [row for row in done[SHOWN_TRIALS:] if row["trial"] == 0]
    # A trial to a column, since the keys are many and long.
    lines = [[measure, *(number(row["score"]) + about["unit"] for row in shown)]]
    lines += [[key, *(str(row[key]) for row in shown)] for key in keys]
    _table(["settings", *(f"trial {row['trial']}" for row in shown)], lines)
    counts = Counter(row["status"] for row in rows)
    tally = ", ".join(f"{counts[s]} {s}" for s in ("done", "pruned", "failed") if counts[s])
    exhausted = "; the space has no other settings" if len(rows) < about["trials"] else ""
    say(f"Trials: {tally}{exhausted}")
    for problem, count in Counter(row["problem"] for row in rows if row["problem"]).items():
        say(f"{count} failed: {problem}")
    tested = f", with test {_scores(best['test'])}" if best.get("test") else ""
    say(f"Trial {best['trial']} is best{tested}. To run it:")
    say(f"  {best['command']}")


def show_blocks(blocks: Mapping[bool, int]) -> None:
    """`blocks` counts pretrained blocks by whether they came from the cache."""
    if blocks:
        say(f"Pretrained blocks: {blocks[False]:,} trained, {blocks[True]:,} from the cache")


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH
    return console


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]], sections: bool = False) -> None:
    """With `sections`, a gap follows each change in the first column."""
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False, pad_edge=False)
    for name in columns:
        table.add_column(name, justify="left" if name in TEXT_COLUMNS else "right", overflow="fold")
    previous = None
    for row in rows:
        if sections and previous not in (None, row[0]):
            table.add_row()
        previous = row[0]
        table.add_row(*map(printable, row))
    _console().print("", table, "")


def _cell(value: object) -> str:
    return number(value) if isinstance(value, float | None) else str(value)


def _scores(scores: Mapping[str, float]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {_cell(value)}{'%' if name in PERCENTAGES else ''}"
        for name, value in scores.items()
        if name != "rows"
    )
