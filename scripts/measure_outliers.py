"""Outlier ROC AUC with default settings, beside PyOD's AutoEncoder (pip install pyod).

Usage: python scripts/measure_outliers.py FILE.npz ...   where y is 1 for an outlier. Neither
detector sees y.
"""

import sys

import numpy as np
from pyod.models.auto_encoder import AutoEncoder
from sklearn.metrics import roc_auc_score

import pretrain

SEEDS = range(5)


def own_scores(path: str, seed: int) -> np.ndarray:
    model = pretrain.run(path, seed=seed, overrides={"data.task": "none"}).model
    return model.outliers(path)["score"].to_numpy()


def pyod_scores(path: str, seed: int) -> np.ndarray:
    return AutoEncoder(verbose=0, random_state=seed).fit(np.load(path)["X"]).decision_scores_


if __name__ == "__main__":
    for path in sys.argv[1:]:
        for name, score in (("pretrain", own_scores), ("PyOD", pyod_scores)):
            areas = [roc_auc_score(np.load(path)["y"], score(path, seed)) for seed in SEEDS]
            print(f"{path} {name}: {np.mean(areas):.3f} ± {np.std(areas, ddof=1):.3f}")
