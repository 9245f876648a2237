"""Results in the terminal. Names and paths are printed as text, never as markup."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import printable, say
from pretrain.studies.judging import SummaryRow
from pretrain.studies.measures import MEASURES, familiar_measure
from pretrain.studies.reading import network_name
from pretrain.studies.record import ComparisonRecord
from pretrain.studies.summary import Row
from pretrain.studies.wording import counted, number
from pretrain.training.stage_id import StageId

# A log file has no width, and a table there must not be folded to fit one.
UNLIMITED_WIDTH = 400
SHOWN_TRIALS = 4
REPORT = "report.html"
PERCENTAGES = {"error", "balanced_accuracy", "majority_error"}
SHORT_NAMES = {"balanced_error": "bal. error", "brier": "Brier", "mae": "MAE"}
TEXT_COLUMNS = {"arm", "control", "verdict", "settings", "status"}


def show_setting(config: RunConfig, data: Dataset) -> None:
    shape = "×".join(map(str, data.preprocessing.shape))
    target = f", {len(data.classes)} classes" if data.classes else ""
    say(
        f"{data.name}: {len(data.train.rows):,} training and {len(data.test.rows):,} "
        f"{config.score_on} rows of {shape}{target}"
    )
    for note in data.notes:
        say(f"  {note}")
    say(
        f"{network_name(config.model_dump())}, {config.device}, {config.precision}, "
        f"{counted(int(config.threads), 'thread')}"
    )


def notes(result: Mapping[str, Any]) -> list[str]:
    stages = result.get("stages", [])
    return [f"{StageId(s['stage'], s['block'])}: {note}" for s in stages for note in s["notes"]]


def show_run(result: Mapping[str, Any], score_on: str) -> None:
    for stage in result["stages"]:
        held_out = f"; held out: {_scores(stage['held_out'])}" if stage["held_out"] else ""
        place = StageId(stage["stage"], stage["block"])
        cost = f"{stage['steps']:,} steps in {stage['seconds']:.1f} s"
        cost = f"from the cache, saving {cost}" if stage.get("cached") else cost
        say(f"{place}: {cost}{held_out}")
    for note in notes(result):
        say(f"Note: {note}")
    if scores := _scores(result.get(score_on, {})):
        say(f"With {result['labels']:,} labels, {score_on} {scores}")


def show_grid(rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row if key != "problem"))
    _table(columns, ([_cell(row.get(column)) for column in columns] for row in rows))
    for row in rows:
        if "problem" in row:
            say(f"Job {row['job']} {row['status']}: {row['problem']}")


def show_comparison(
    rows: Sequence[Row],
    measure: str,
    remarks: Mapping[tuple[str, str], int],
    verdict: Sequence[str],
) -> None:
    def cells(row: Row) -> dict[str, str]:
        gain, low, high = (number(v, "+", row.mean) for v in (row.gain, row.ci_low, row.ci_high))
        spread = f" ± {number(row.sd, like=row.mean)}" * (row.sd is not None)
        return {
            "labels": str(row.labels),
            "arm": row.arm,
            measure: number(row.mean) + spread,
            "bal. acc.": number(row.balanced_accuracy),
            "parameters": f"{row.parameters:,}" if row.parameters else "",
            "control": row.control or "",
            "gain": gain,
            "95% interval": f"{low} to {high}" if low else "",
            "verdict": row.verdict or f"({row.kind})",
        }

    lines = [cells(row) for row in rows]
    columns = [name for name in lines[0] if any(line[name] for line in lines)]
    for name in ("control", "parameters"):
        if len({line[name] for line in lines} - {""}) == 1:
            columns.remove(name)
    # Better fewer columns than figures folded over two lines; summary.csv has them all.
    widths = {name: 2 + max(len(name), *(len(line[name]) for line in lines)) for name in columns}
    for name in ("bal. acc.", "parameters", "95% interval"):
        if name in columns and sum(map(widths.__getitem__, columns)) - 2 > _console().width:
            columns.remove(name)
    _table(columns, ([line[name] for name in columns] for line in lines), sections=True)
    for (arm, remark), count in remarks.items():
        say(f"{arm} ({count} run{'s' * (count > 1)}): {remark}")
    if remarks:
        say("")
    for paragraph in verdict:
        _console().print(printable(paragraph), end="\n\n")


def show_result(record: ComparisonRecord) -> None:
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
    if remarks := record.remarks():
        for remark in (*remarks, ""):
            say(remark)
    for paragraph in record.paragraphs:
        _console().print(printable(paragraph), end="\n\n")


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


def show_spending(tuning: Dataset, *budgets: int) -> None:
    if not any(budgets):
        say(f"Trials are scored on {len(tuning.test.rows):,} validation rows")
        return
    say(
        f"Trials are scored on {len(tuning.scored.rows):,} validation labels, beside the "
        f"{' or '.join(f'{budget:,}' for budget in budgets)} that each trains on"
    )


def show_sweep(
    rows: Sequence[Mapping[str, Any]], best: Mapping[str, Any], about: Mapping[str, str], asked: int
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
    say(f"Trials: {tally}" + "; the space has no other settings" * (len(rows) < asked))
    for problem, count in Counter(row["problem"] for row in rows if row["problem"]).items():
        say(f"{count} failed: {problem}")
    tested = f", with test {_scores(best['test'])}" if best.get("test") else ""
    say(f"Trial {best['trial']} is best{tested}. To run it:")
    say(f"  {best['command']}")


def show_blocks(blocks: Mapping[bool, int]) -> None:
    """`blocks` counts pretrained blocks by whether they came from the cache."""
    if blocks:
        say(f"Pretrained blocks: {blocks[False]:,} trained, {blocks[True]:,} from the cache")


def show_saved(folder: Path) -> None:
    say(f"Saved in {folder}")


def show_report(
    folder: Path,
    told: Collection[str] = (),
    data: Dataset | None = None,
    imports: Sequence[str] = (),
    unchanged: bool = False,
) -> None:
    """Write the report, and print those of its warnings that repeat nothing in `told`."""
    if not (unchanged and (folder / REPORT).exists()):
        # Here, so that report=false does not pay for importing matplotlib.
        from pretrain.reports.page import write_report

        for warning in write_report(folder, data, imports):
            if not any(text and text in warning for text in told):
                say(f"Warning: {warning}")
    say(f"Report: {folder / REPORT}")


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
        f"{name.replace('_', ' ')} {_cell(value)}{'%' * (name in PERCENTAGES)}"
        for name, value in scores.items()
        if name != "rows"
    )
