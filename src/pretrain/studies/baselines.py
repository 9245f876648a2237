"""Classical models on the same labelled rows and the same inputs, because they often win."""

import time
import warnings

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV

from pretrain.data.dataset import Dataset
from pretrain.seeding import derive
from pretrain.studies.run import Outcome
from pretrain.training.tasks import task_for

TREES = 200


def _estimator(name: str, classify: bool, seed: int) -> BaseEstimator:
    if name == "constant":
        return DummyClassifier() if classify else DummyRegressor()
    if name == "linear":
        return LogisticRegression(max_iter=500) if classify else RidgeCV(np.logspace(-3, 4, 15))
    forest = ExtraTreesClassifier if classify else ExtraTreesRegressor
    return forest(TREES, random_state=derive(seed, "trees") % 2**32)


def run_baseline(name: str, data: Dataset, budget: int | str, seed: int, score_on: str) -> Outcome:
    began = time.perf_counter()
    labelled, scored = data.labelled(budget, seed), data.scored
    estimator = _estimator(name, data.classes is not None, seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator.fit(labelled.rows.tensor().flatten(1).cpu().numpy(), labelled.targets.numpy())
    seconds = time.perf_counter() - began
    inputs = (x.flatten(1).cpu().numpy() for x in scored.rows.chunks(4096))
    pair = np.concatenate([estimator.predict(x) for x in inputs]), scored.targets.numpy()
    task = task_for(data.classes, labelled.targets)
    return Outcome(
        {score_on: task.scores(*pair), "seconds": {"fit": seconds}}, task.row_losses(*pair)
    )
