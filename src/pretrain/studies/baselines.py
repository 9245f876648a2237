"""Classical models on the same labelled rows as the networks, because they often win."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from threadpoolctl import ThreadpoolController
from torch import Tensor

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset, Split
from pretrain.data.rows import Rows
from pretrain.seeding import derive
from pretrain.storage.record import RunRecord
from pretrain.studies.arms import CONSTANT
from pretrain.studies.inputs import RunInputs
from pretrain.studies.scoring import Scored, equal_budget, pool_folds, row_arrays
from pretrain.training.tasks import PLAIN_VALUES, Classification, task_for
from pretrain.training.validation import side_splits

TREES = 200
# A tree holds a number for each class at each node, so large forests are grown in parts.
MAX_FOREST_BYTES = 2**28
# The logit of a class that a model rules out, or has never seen.
NEVER = math.log(1e-4)


class ClassicalModel:
    """One of the baselines of the data's kind, or the constant answer."""

    def __init__(self, name: str, data: Dataset, config: RunConfig) -> None:
        self.config = config
        self.method = CONSTANT
        self.features: Callable[[Tensor], Any] = lambda x: np.zeros((len(x), 1))
        if name != CONSTANT:
            self.method, self.features = data.preprocessing.baselines(data.pool)[name]
        # A linear model takes the target as the networks do: a long-tailed one by its logarithm.
        self.task = task_for(data.classes, data.labelled(config.labels, config.seed).targets)
        if not (data.classes or self.method == "linear"):
            self.task = PLAIN_VALUES

    def outputs(self, train: Split, rows: Rows) -> Tensor:
        """Fit on `train`, and give the logits or the values of `rows`."""
        x = self._matrix(train.rows)
        total = np.zeros((len(rows), self.task.outputs))
        with _limited(self.config):
            for estimator in self._estimators(train, x):
                estimator.fit(x, self._targets(train))
                chunks = (self._answers(estimator, self.features(c)) for c in rows.chunks(4096))
                total += self._share(estimator) * np.concatenate(list(chunks))
        answers = torch.from_numpy(total)
        return answers.log().clamp_min(NEVER) if self._classifies else answers

    def linear_map(self, train: Split) -> tuple[Tensor, Tensor]:
        """The weight and bias of a head that gives the linear model's outputs."""
        x = self._matrix(train.rows)
        [estimator] = self._estimators(train, x)
        with _limited(self.config):
            estimator.fit(x, self._targets(train))
        weight, bias = np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_)
        if not self._classifies:
            return torch.tensor(weight), torch.tensor(bias)
        if len(estimator.classes_) == 2:
            # scikit-learn keeps only the difference between two logits.
            weight, bias = np.r_[-weight, weight] / 2, np.r_[-bias, bias] / 2
        known = estimator.classes_.astype(int)
        full = np.zeros((self.task.outputs, weight.shape[1])), np.full(self.task.outputs, NEVER)
        full[0][known], full[1][known] = weight, bias
        return torch.tensor(full[0]), torch.tensor(full[1])

    @property
    def _classifies(self) -> bool:
        return isinstance(self.task, Classification)

    def _estimators(self, train: Split, x: Any) -> Iterator[Any]:
        if self.method == CONSTANT or len(train.targets.unique()) < 2:
            yield DummyClassifier() if self._classifies else DummyRegressor()
        elif self.method == "linear":
            ridge = RidgeCV(np.logspace(-3, 4, 15))
            # Rows of unit length, as TF-IDF gives, need a far weaker penalty than scaled columns.
            inverse_penalty = 100.0 if sparse.issparse(x) else 1.0
            yield LogisticRegression(C=inverse_penalty, max_iter=500) if self._classifies else ridge
        else:
            forest = ExtraTreesClassifier if self._classifies else ExtraTreesRegressor
            tree_bytes = 2 * len(train.rows) * (8 * self.task.outputs + 64)
            size = max(1, MAX_FOREST_BYTES // tree_bytes)
            for grown in range(0, TREES, size):
                seed = (derive(self.config.seed, "trees") + grown) % 2**32
                yield forest(min(size, TREES - grown), random_state=seed)

    @staticmethod
    def _share(estimator: Any) -> float:
        """The part of a whole forest that `estimator` is; 1 for any other model."""
        return getattr(estimator, "n_estimators", TREES) / TREES

    def _targets(self, train: Split) -> np.ndarray:
        plain = self.task is PLAIN_VALUES
        return (train.targets if plain else self.task.encode(train.targets)).numpy()

    def _matrix(self, rows: Rows) -> Any:
        parts = [self.features(chunk) for chunk in rows.chunks()]
        return sparse.vstack(parts) if sparse.issparse(parts[0]) else np.concatenate(parts)

    def _answers(self, estimator: Any, x: Any) -> np.ndarray:
        """A probability for every class, also those that its labels lacked; or the values."""
        if not self._classifies:
            return estimator.predict(x).astype(float)[:, None]
        probabilities = np.zeros((x.shape[0], self.task.outputs))
        probabilities[:, estimator.classes_.astype(int)] = estimator.predict_proba(x)
        return probabilities


def score_baseline(
    name: str, config: RunConfig, inputs: RunInputs, folds: int
) -> tuple[RunRecord, dict[str, np.ndarray]]:
    """A baseline's record and row arrays, as a network's run has them."""
    began = time.perf_counter()
    scored = scored_baseline(name, config, inputs, folds)
    seconds = (time.perf_counter() - began) / max(1, folds)
    record = RunRecord(seconds={"fit": seconds}, folds=folds or None, seed=config.seed)
    return record.model_copy(update={config.score_on: scored.scores()}), row_arrays(scored)


def scored_baseline(name: str, config: RunConfig, inputs: RunInputs, folds: int) -> Scored:
    if not folds:
        return _scored(name, config, inputs.holdout(config), config.finetune.calibrate is True)
    splits = inputs.folds(config, folds)
    return pool_folds([_scored(name, equal_budget(config, splits), data, False) for data in splits])


def _scored(name: str, config: RunConfig, data: Dataset, calibrate: bool) -> Scored:
    model, labelled = ClassicalModel(name, data, config), data.labelled(config.labels, config.seed)
    scored = Scored.on(data, config, model.task, model.outputs(labelled, data.scored.rows))
    splits = side_splits(labelled, data.classes is not None, config.seed) if calibrate else []
    if not splits:
        return scored
    pairs = [(labelled.select(fitted), labelled.select(held)) for fitted, held in splits]
    outputs = torch.cat([model.outputs(fitted, held.rows) for fitted, held in pairs])
    validation = outputs, torch.cat([held.targets for _, held in pairs])
    return replace(scored, task=model.task.calibrated(*validation), validation=validation)


@contextmanager
def _limited(config: RunConfig) -> Iterator[None]:
    """Keep to the job's threads, so that workers do not crowd each other and sums round alike."""
    with _thread_pools().limit(limits=config.threads), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        # With many classes and few labels, scikit-learn wonders whether the target is a number.
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
