"""A comparison's answer in plain words."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from pretrain.studies.summary import Row


def number(value: float | None, sign: str = "") -> str:
    """Two decimals, as errors in percent are read; more for small values and none for large."""
    if value is None:
        return ""
    if 0 < abs(value) < 0.1:
        return f"{value:{sign}.2g}"
    return f"{value:{sign},.{0 if abs(value) >= 1000 else 2}f}"


def verdict(
    rows: Sequence[Row], controls: Mapping[str, Sequence[str]], measure: str, unit: str
) -> list[str]:
    """A paragraph for each label budget."""
    paragraphs = []
    for labels, group in groupby(rows, key=lambda row: row.labels):
        arms = {row.arm: row for row in group}
        sentences = [
            f"With {labels:,} labels, {_answer(arms, measure, unit)}",
            *_caveats(arms, controls, unit),
        ]
        paragraphs.append(" ".join(sentences))
    if rows[0].seeds == 1:
        paragraphs.append("One seed cannot tell a gain from luck; use seeds=5.")
    return paragraphs


def _answer(arms: Mapping[str, Row], measure: str, unit: str) -> str:
    tried = [row for row in arms.values() if row.kind == "pretrained" and row.gain is not None]
    if not tried:
        return "no pretrained arm could be compared with its control."
    helping = [row for row in tried if row.verdict == "helps"]
    best = min(helping or tried, key=lambda row: row.mean or 0)
    assert best.control
    figures = (
        f"{best.arm} has a {measure} of {number(best.mean)}{unit} against "
        f"{number(arms[best.control].mean)}{unit} for {best.control}"
    )
    if best.ci_low is not None:
        interval = f"{number(best.ci_low)} to {number(best.ci_high)}"
        figures += f" (gain {number(best.gain)}, 95% interval {interval})"
    if not helping:
        rival = (
            "its control" if arms[best.control].kind == "pretrained" else "random initialisation"
        )
        return f"no pretraining clearly beats {rival}. At best, {figures}."
    others = [row.arm for row in helping if row is not best]
    return f"pretraining helps: {figures}." + (
        f" Also helping: {', '.join(others)}." * bool(others)
    )


def _caveats(
    arms: Mapping[str, Row], controls: Mapping[str, Sequence[str]], unit: str
) -> list[str]:
    sentences = []
    for outcome, lead in (("hurts", "Clearly worse than the control"), ("failed", "Failed")):
        if names := [row.arm for row in arms.values() if row.verdict == outcome]:
            sentences.append(f"{lead}: {', '.join(names)}.")
    near = [row for row in arms.values() if row.verdict == "unclear" and (row.ci_low or 0) > 0]
    beaten = [
        row.arm
        for row in near
        if any((arms[name].mean or 0) <= (row.mean or 0) for name in controls[row.arm])
    ]
    if beaten:
        sentences.append(
            f"Better than the closest control, but not than every other: {', '.join(beaten)}."
        )
    if unproven := [row.arm for row in near if row.arm not in beaten]:
        sentences.append(
            "A gain that looks real on its own, but not given how many comparisons were made: "
            f"{', '.join(unproven)}. More seeds would tell."
        )
    scored = [row for row in arms.values() if row.mean is not None]
    best = min(scored, key=lambda row: row.mean or 0, default=None)
    if best and best.kind != "pretrained" and any(row.kind == "pretrained" for row in scored):
        kind = "The classical baseline" if best.kind == "baseline" else "Without any pretraining,"
        sentences.append(
            f"{kind} '{best.arm}' has the lowest mean of all, {number(best.mean)}{unit}."
        )
    return sentences
