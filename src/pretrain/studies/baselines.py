"""Classical models on the same labelled rows and the same inputs, because they often win."""

import time
import warnings
from functools import cache

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from threadpoolctl import ThreadpoolController

from pretrain.config.run import RunConfig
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


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def run_baseline(name: str, data: Dataset, config: RunConfig) -> Outcome:
    labelled, scored = data.labelled(config.labels, config.seed), data.scored
    estimator = _estimator(name, data.classes is not None, config.seed)
    # With the job's threads, so that workers do not crowd each other and sums round alike.
    with (
        _thread_pools().limit(limits=config.threads),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        began = time.perf_counter()
        estimator.fit(labelled.rows.tensor().flatten(1).cpu().numpy(), labelled.targets.numpy())
        seconds = time.perf_counter() - began
        inputs = (x.flatten(1).cpu().numpy() for x in scored.rows.chunks(4096))
        pair = np.concatenate([estimator.predict(x) for x in inputs]), scored.targets.numpy()
    task = task_for(data.classes, labelled.targets)
    result = {"status": "done", config.score_on: task.scores(*pair), "seconds": {"fit": seconds}}
    return Outcome(result, task.row_losses(*pair))
