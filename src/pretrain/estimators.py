"""scikit-learn estimators. Each `fit` is one run, as `pretrain run` would do it."""

import tempfile
import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import pretrain
from pretrain.config.compose import CONFIGS, Composer
from pretrain.data.readers.sources import Source, as_source
from pretrain.data.readers.table_files import from_frame
from pretrain.errors import UserError
from pretrain.folders import claim
from pretrain.studies.run import Runner
from pretrain.studies.start import start
from pretrain.training import plan

# No column of the user's can have this name.
TARGET = "\0target"


class _Estimator(base.BaseEstimator):
    """`epochs` is for pretraining. `overrides` takes any key=value of `pretrain run`.

    With `out`, the run's folder is kept there. After `fit`, `model_` is as from `pretrain.load`.
    """

    task: ClassVar[str]

    def __init__(
        self,
        family: str = "dae",
        widths: Sequence[int] | None = None,
        epochs: float | None = None,
        finetune_epochs: float | None = None,
        unlabelled: object = None,
        overrides: Sequence[str] = (),
        random_state: int | np.random.RandomState | None = 0,
        out: str | PathLike[str] | None = None,
    ) -> None:
        self.family = family
        self.widths = widths
        self.epochs = epochs
        self.finetune_epochs = finetune_epochs
        self.unlabelled = unlabelled
        self.overrides = overrides
        self.random_state = random_state
        self.out = out

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _overrides(self) -> list[str]:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        settings = {
            "family": self.family,
            "seed": seed,
            "net.widths": None if self.widths is None else [int(width) for width in self.widths],
            "layerwise.epochs": self.epochs,
            "unrolled.epochs": self.epochs,
            "finetune.epochs": self.finetune_epochs,
            "data.task": self.task,
            # Scoring is left to scikit-learn's own splits.
            "data.test_share": 0,
            # A fit leaves nothing on disk unless asked to.
            "cache": False,
        }
        return [*(f"{k}={v}" for k, v in settings.items() if v is not None), *self.overrides]

    def _source(self, X: Any, reset: bool) -> Source:
        """A data frame keeps its column types; anything else must be numbers."""
        if not reset:
            check_is_fitted(self)
        by_name = (
            isinstance(X, pd.DataFrame)
            if reset
            else bool(getattr(self.model_.preprocessing, "columns", ()))
        )
        X = validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=by_name and isinstance(X, pd.DataFrame),
            dtype=None if by_name else "numeric",
            ensure_all_finite="allow-nan",
            ensure_min_samples=3 if reset else 1,
            allow_nd=True,
        )
        if by_name and not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None))
        return as_source(X, shape=None if reset else self.model_.preprocessing.shape)

    def _fit(self, source: Source, targets: np.ndarray | None = None) -> Self:
        config = Composer(CONFIGS / "run.yaml").run(self._overrides())
        if config.data.unlabelled or config.data.path or config.data.target:
            raise UserError("give the data to fit, and the mark of a missing label as `unlabelled`")
        if targets is not None:
            check_consistent_length(range(len(source)), targets)
            source.annotations = from_frame(pd.DataFrame({TARGET: targets}), "y")
            source.default_target = TARGET
        config, data, initial = start(config, source)
        for note in data.notes:
            if note.startswith("dropped"):
                warnings.warn(note, stacklevel=3)
        with tempfile.TemporaryDirectory() as scratch:
            folder = claim(Path(self.out or scratch), "run")
            config = plan.resolve(config, data)
            Runner(data, initial=initial).run(config, folder)
            self.model_ = pretrain.load(folder, config.device)
        # A row's result then does not depend, even by rounding, on the rows that come with it.
        self.model_.double()
        return self


class PretrainTransformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, _Estimator):
    """Pretrains without labels; `transform` gives the top block's codes."""

    task = "none"

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(self._source(X, reset=True))
        self._n_features_out = int(np.prod(self.model_.run.pretrained.stack.out_shape))
        return self

    def transform(self, X: Any) -> np.ndarray:
        source = self._source(X, reset=False)
        return self.model_.embed(source)


class _Supervised(_Estimator):
    """A row whose y is NaN, None or `unlabelled` has no label, and serves pretraining only."""

    def _labels(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        # In a list of strings, numpy would turn NaN into the label "nan".
        y = column_or_1d(
            np.array(y, object)
            if isinstance(y, list) and pd.isna(np.array(y, object)).any()
            else y,
            warn=True,
        )
        known = ~pd.isna(y)
        if self.unlabelled is not None:
            known[known] = y[known] != self.unlabelled
        labels = np.array(y[known].tolist()) if y.dtype == object else y[known]
        if not known.any() or (labels.dtype.kind == "f" and np.isinf(labels).any()):
            raise ValueError("y has no labels, or an infinite one")
        return labels, known

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The usual score, over the rows that have a label."""
        labels, known = self._labels(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return self.metric(labels, self.predict(X)[known], sample_weight=weights)


class PretrainClassifier(base.ClassifierMixin, _Supervised):
    task = "classification"
    metric = staticmethod(accuracy_score)
    score = _Supervised.score

    def fit(self, X: Any, y: Any) -> Self:
        source, (labels, known) = self._source(X, reset=True), self._labels(y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class")
        targets = np.full(len(known), "", object)
        targets[known] = labels.astype(str)
        return self._fit(source, targets)

    def predict_proba(self, X: Any) -> np.ndarray:
        source = self._source(X, reset=False)
        columns = [f"p({label.strip()})" for label in self.classes_.astype(str)]
        return self.model_.predict(source)[columns].to_numpy()

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class PretrainRegressor(base.RegressorMixin, _Supervised):
    task = "regression"
    metric = staticmethod(r2_score)
    score = _Supervised.score

    def fit(self, X: Any, y: Any) -> Self:
        source, (labels, known) = self._source(X, reset=True), self._labels(y)
        targets = np.full(len(known), np.nan)
        targets[known] = labels
        return self._fit(source, targets)

    def predict(self, X: Any) -> np.ndarray:
        source = self._source(X, reset=False)
        return self.model_.predict(source)["prediction"].to_numpy()
