"""A comparison's answer in plain words."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from pretrain.studies.statistics import ALPHA
from pretrain.studies.summary import Row


def number(value: float | None, sign: str = "", like: float | None = None) -> str:
    """Two decimals, as errors in percent are read; three digits below 1, and none from 1,000.

    A spread or a gain gets the decimals of the score that it is `like`.
    """
    if value is None:
        return ""
    size = abs(like or value)
    if 0 < size < 0.001:
        return f"{value:{sign}.2e}"
    decimals = 2 - math.floor(math.log10(size)) if 0 < size < 1 else 0 if size >= 1000 else 2
    return f"{value:{sign},.{decimals}f}"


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
        gain, low, high = (
            number(v, like=best.mean) for v in (best.gain, best.ci_low, best.ci_high)
        )
        figures += f" (gain {gain}, 95% interval {low} to {high})"
    if best.seeds == 1:
        return f"there is no verdict. At best, {figures}."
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
    unproven, held_back = [], defaultdict(list)
    for row in (row for row in arms.values() if row.verdict == "unclear" and (row.ci_low or 0) > 0):
        others = [name for name in controls[row.arm][1:] if name in arms]
        if not others or (row.p or 0) < ALPHA:
            unproven.append(row.arm)
        else:
            held_back[min(others, key=lambda name: arms[name].mean or 0)].append(row.arm)
    for rival, names in held_back.items():
        sentences.append(
            f"Better than the control in its row, but not clearly better than {rival} at "
            f"{number(arms[rival].mean)}{unit}: {', '.join(names)}."
        )
    if unproven:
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
