"""Count false verdicts with real networks: python scripts/check_null.py [--studies 108]

Each study is a cross-validated `pretrain.compare` of three arms whose "pretraining" only draws the
random weights again. They are therefore exactly as good as their control, and any verdict is false.
The inputs are the digits as a table, of which 60, 100 or 200 rows have a label.
"""

import argparse
import contextlib
import io
import itertools
import os

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.datasets import load_digits

import pretrain
from pretrain.data.rows import Rows
from pretrain.families.base import Family
from pretrain.nets.blocks import LinearBlock

TARGETS = ("ten classes", "rare class", "log-normal")
LABELS = (60, 100, 200)
UNLABELLED_ROWS = 500
MAX_FALSE_VERDICTS, MIN_COVERAGE = 0.06, 0.92


class Redrawn(Family):
    """Takes the first of a series of new random weights; subclasses take later ones."""

    closed_form = True
    draws = 1

    def prepare(self, rows: Rows) -> None:
        for _ in range(self.draws):
            for block in self.span.blocks:
                assert isinstance(block, LinearBlock)
                block.initialise()


class RedrawnTwice(Redrawn):
    draws = 2


class RedrawnThrice(Redrawn):
    draws = 3


def null_data(target: str, labels: int, rng: np.random.Generator) -> pd.DataFrame:
    x, digits = load_digits(return_X_y=True)
    rows = rng.permutation(len(x))[: labels + UNLABELLED_ROWS]
    frame, digits = pd.DataFrame(x[rows]).add_prefix("pixel"), digits[rows]
    if target == "log-normal":
        y = pd.Series(np.exp(0.25 * digits + rng.normal(0, 0.35, len(rows))))
    elif target == "rare class":
        y = pd.Series(np.where(digits == 8, "eight", "other"))
    else:
        y = pd.Series(digits).map("digit {}".format)
    return frame.assign(y=y.where(y.index < labels))


def null_study(number: int, target: str, labels: int, overrides: list[str]) -> dict[str, object]:
    # Without each study's progress bar, and its notes on the data.
    with contextlib.redirect_stderr(io.StringIO()):
        study = pretrain.compare(
            null_data(target, labels, np.random.default_rng(number)),
            target="y",
            families=[Redrawn, RedrawnTwice, RedrawnThrice],
            stages=["layerwise", "finetune"],
            seed=100 * number,
            baselines=False,
            self_training=False,
            workers=1,
            threads=1,
            device="cpu",
            # Narrow blocks are quick, and differ more from one draw to the next.
            overrides=["net=mlp", "net.widths=[32]", "finetune.encoder_share=1", *overrides],
        )
    arms = study.summary[study.summary.kind == "pretrained"]
    if arms.failed.any() or not arms.measure_gain.all():
        raise RuntimeError(f"study {number} is no test of anything:\n{study.verdict}")
    outcome = {
        "target": target,
        "labels": labels,
        "any verdict": (arms.verdict != "unclear").any(),
        "covered": ((arms.measure_ci_low <= 0) & (arms.measure_ci_high >= 0)).mean(),
        "error or RMSE covered": ((arms.ci_low <= 0) & (arms.ci_high >= 0)).mean(),
    }
    print(f"study {number}: {target}, {labels} labels: {', '.join(arms.verdict)}", flush=True)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=108)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("overrides", nargs="*", help="further keys, such as seeds=3")
    arguments = parser.parse_args()
    cases = itertools.cycle(itertools.product(LABELS, TARGETS))
    outcomes = pd.DataFrame(
        Parallel(arguments.workers)(
            delayed(null_study)(number, target, labels, arguments.overrides)
            for number, (labels, target) in zip(range(arguments.studies), cases, strict=False)
        )
    )
    percent = "{:.1%}".format
    print(outcomes.groupby(["target", "labels"]).mean().to_string(float_format=percent))
    overall = outcomes.drop(columns=["target", "labels"]).mean()
    print(f"\nAll {len(outcomes)} studies:\n{overall.to_string(float_format=percent)}")
    sound = overall["any verdict"] <= MAX_FALSE_VERDICTS and overall["covered"] >= MIN_COVERAGE
    return 0 if sound else 1


if __name__ == "__main__":
    raise SystemExit(main())
