"""From contenders' trials to lines of figures, and from those to Markdown."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any

from benchmarks.race import Contender, product_name

ERROR_TOLERANCE = 1.02
COLUMNS = {
    "row": ("Work", "{}"),
    "contender": ("Contender", "{}"),
    "precision": ("Precision", "{}"),
    "seconds": ("Seconds", "{:.2f}"),
    "rows_per_second": ("Rows/s", "{:,.0f}"),
    "ratio": ("Ratio", "{:.2f}×"),
    "error": ("Error", "{:.3f}"),
    "cold_seconds": ("Cold, s", "{:.1f}"),
    "gigabytes": ("Memory, GB", "{:.2f}"),
    "share_of_peak": ("Of peak", "{:.1%}"),
    "flags": ("Flags", "{}"),
}

Line = dict[str, Any]
# A heading and a format for each key that is shown.
Columns = dict[str, tuple[str, str]]


def summarise(
    row: str,
    contenders: Sequence[Contender],
    rows: int,
    multiply_adds: int,
    peak_flops: Callable[[str], float],
) -> list[Line]:
    """Medians over turns. The first contender is the one that the others are measured against."""

    def middle(contender: Contender, key: str) -> float:
        return median(trial[key] for trial in contender.trials)

    rival, lines = contenders[0], []
    eager = next((c for c in contenders if c.name == product_name("eager")), None)
    for contender in contenders:
        cold, seconds = contender.trials[0], middle(contender, "seconds")
        error, flags = middle(contender, "error"), []
        if cold["steps"] != rival.trials[0]["steps"]:
            flags.append(f"{cold['steps']:,} steps, not {rival.trials[0]['steps']:,}")
        own = contender.name.startswith(product_name(""))
        if own and eager and not error <= ERROR_TOLERANCE * middle(eager, "error"):
            flags.append(f"error {error / middle(eager, 'error') - 1:+.1%} on eager")
        lines.append(
            {
                "row": row,
                "contender": contender.name,
                "precision": cold["precision"],
                "rows": rows,
                "seconds": seconds,
                "rows_per_second": rows / seconds,
                "ratio": middle(rival, "seconds") / seconds,
                "error": error,
                "cold_seconds": cold["wall"],
                "gigabytes": cold["gigabytes"],
                "share_of_peak": 2 * multiply_adds / seconds / peak_flops(cold["precision"]),
                "flags": "; ".join(flags),
                "trials": contender.trials,
            }
        )
    return lines


def markdown(lines: Iterable[Line], columns: Columns = COLUMNS) -> str:
    headings = " | ".join(heading for heading, _ in columns.values())
    head = [f"| {headings} |", "|---" * len(columns) + "|"]
    return "\n".join([*head, *(markdown_row(line, columns) for line in lines)])


def markdown_row(line: Line, columns: Columns) -> str:
    return f"| {' | '.join(form.format(line[key]) for key, (_, form) in columns.items())} |"
