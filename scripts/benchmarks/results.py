"""From contenders' trials to lines of figures, and from those to Markdown."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any

from benchmarks.race import Contender, product_name

# The fast paths may not raise the error of `eager` by more than this factor.
ERROR_TOLERANCE = 1.02
COLUMNS = {
    "row": ("Work", "{}"),
    "contender": ("Contender", "{}"),
    "precision": ("Precision", "{}"),
    "seconds": ("Seconds", "{:.2f}"),
    "rows_per_second": ("Rows/s", "{:,.0f}"),
    "ratio": ("Ratio", "{:.2f}×"),
    "error": ("Error", "{:.3f}"),
    "seconds_to_error": ("To error, s", "{:.2f}"),
    "ratio_to_error": ("To error", "{:.2f}×"),
    "cold_seconds": ("Cold, s", "{:.1f}"),
    "gigabytes": ("Memory, GB", "{:.2f}"),
    "share_of_peak": ("Of peak", "{:.1%}"),
    "flags": ("Flags", "{}"),
}

Line = dict[str, Any]
# A heading and a format for each key that is shown.
Columns = dict[str, tuple[str, str]]


def summarise(
    row: str, contenders: Sequence[Contender], peak_flops: Callable[[str], float]
) -> list[Line]:
    """Medians over turns. The first contender is the one that the others are measured against."""
    finished = [contender for contender in contenders if not contender.failure]
    lines = []
    for contender in contenders:
        line: Line = {"row": row, "contender": contender.name, "flags": contender.failure}
        if not contender.failure:
            line |= _figures(contender, finished[0], peak_flops)
            line["flags"] = "; ".join(_flags(contender, finished))
        lines.append(line)
    return lines


def _middle(contender: Contender, key: str) -> float:
    return median(trial[key] for trial in contender.trials)


def _figures(contender: Contender, first: Contender, peak_flops: Callable[[str], float]) -> Line:
    cold, work, seconds = contender.trials[0], first.trials[0], _middle(contender, "seconds")
    line = {
        "precision": cold["precision"],
        "seconds": seconds,
        "ratio": _middle(first, "seconds") / seconds,
        "error": _middle(contender, "error"),
        "cold_seconds": cold["wall"],
        "gigabytes": cold["gigabytes"],
        "trials": contender.trials,
    }
    if "rows" in work:
        line["rows_per_second"] = work["rows"] / seconds
        line["share_of_peak"] = 2 * work["multiply_adds"] / seconds / peak_flops(cold["precision"])
    if contender.to_error:
        line["to_error"] = contender.to_error
        line["seconds_to_error"] = contender.to_error["seconds"]
        line["ratio_to_error"] = _middle(first, "seconds") / contender.to_error["seconds"]
    return line


def _flags(contender: Contender, finished: Sequence[Contender]) -> list[str]:
    flags = []
    steps, agreed = contender.trials[0].get("steps"), finished[0].trials[0].get("steps")
    if steps and steps != agreed:
        flags.append(f"{steps:,} steps, not {agreed:,}")
    eager = next((each for each in finished if each.name == product_name("eager")), None)
    if eager and contender.name.startswith(product_name("")):
        factor = _middle(contender, "error") / _middle(eager, "error")
        if not factor <= ERROR_TOLERANCE:
            flags.append(f"error {factor - 1:+.1%} on eager")
    return flags


def markdown(lines: Iterable[Line], columns: Columns = COLUMNS) -> str:
    headings = " | ".join(heading for heading, _ in columns.values())
    head = [f"| {headings} |", "|---" * len(columns) + "|"]
    return "\n".join([*head, *(markdown_row(line, columns) for line in lines)])


def markdown_row(line: Line, columns: Columns = COLUMNS) -> str:
    cells = (form.format(line[key]) if key in line else "" for key, (_, form) in columns.items())
    return f"| {' | '.join(cells)} |"
