"""A default comparison on signals with 100 labels, beside MiniRocket (pip install aeon).

Usage: python scripts/benchmark_signals.py FILE [key=value ...]

MiniRocket (Dempster et al. 2021) gets the comparison's own labelled and test rows under each seed,
and fits its biases on the unlabelled rows. Its head is ridge regression, as in its paper.
"""

import sys
import time

import numpy as np
from aeon.transformations.collection.convolution_based import MiniRocket
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pretrain
from pretrain.data.dataset import Dataset
from pretrain.studies.inputs import RunInputs

LABELS = 100
BIAS_ROWS = 2000


def minirocket_error(data: Dataset, seed: int) -> float:
    labelled, scored = data.labelled(LABELS, seed), data.scored
    rocket = MiniRocket(random_state=seed).fit(data.pool.spaced(BIAS_ROWS).tensor().numpy())
    known, new = (rocket.transform(part.rows.tensor().numpy()) for part in (labelled, scored))
    head = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    return 100 - 100 * head.fit(known, labelled.targets).score(new, scored.targets)


def main(path: str, *overrides: str) -> None:
    began = time.perf_counter()
    study = pretrain.compare(
        path, labels=LABELS, folds=0, overrides=["data.kind=signal", *overrides]
    )
    print(f"The comparison took {time.perf_counter() - began:.0f} s.")
    print(study.summary[["arm", "mean", "sd", "verdict"]].round(2).to_string(index=False))
    data = RunInputs(study.config).holdout(study.config)
    errors = [minirocket_error(data, seed) for seed in {run.seed for run in study.record.runs}]
    print(f"MiniRocket {np.mean(errors):.2f} ± {np.std(errors, ddof=1):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
