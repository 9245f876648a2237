"""How good is a comparison's choice of model? python scripts/check_best.py [--draws 20]

Each draw compares on the digits with 100 labels and the other rows blank. Then best/ and each arm's
model, trained on the same labels, are scored on fresh rows that the comparison never saw.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.datasets import load_digits

import pretrain

LABELS, FRESH_ROWS = 100, 600


def fresh_errors(draw: int, overrides: list[str]) -> dict[str, float]:
    digits = load_digits()
    order = np.random.default_rng(draw).permutation(len(digits.target))
    fresh, rows = order[:FRESH_ROWS], order[FRESH_ROWS:]
    labels = np.where(np.arange(len(rows)) < LABELS, digits.target[rows], np.nan)

    def error(folder: Path) -> float:
        predicted = pretrain.load(folder).predict(digits.images[fresh]).prediction.astype(float)
        return 100 * float((predicted != digits.target[fresh]).mean())

    with tempfile.TemporaryDirectory() as out:
        keys = {"workers": 1, "threads": 1, "device": "cpu", "cache": False, "report": False}
        pretrain.compare((digits.images[rows], labels), out=out, overrides=overrides, **keys)
        runs = Path(out).glob("runs/*/*/seed-0")
        errors = {run.parents[1].name: error(run) for run in runs} | {"best/": error(Path(out))}
    print(f"draw {draw}:", {name: round(value, 2) for name, value in errors.items()}, flush=True)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("overrides", nargs="*", help="further keys, such as seeds=2")
    options = parser.parse_args()
    draws = (delayed(fresh_errors)(draw, options.overrides) for draw in range(options.draws))
    errors = pd.DataFrame(Parallel(options.workers)(draws))
    errors["the best arm of each draw"] = errors.drop(columns="best/").min(axis=1)
    print(f"\nMean error in percent on fresh rows:\n{errors.mean().round(2).to_string()}")


if __name__ == "__main__":
    main()
