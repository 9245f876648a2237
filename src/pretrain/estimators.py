"""scikit-learn estimators. Each `fit` is one call of `pretrain.run`."""

from collections.abc import Mapping, Sequence
from os import PathLike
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
from pretrain.data.readers.in_memory import holds
from pretrain.data.readers.table_files import from_frame
from pretrain.data.targets import class_key, has_label
from pretrain.errors import UserError
from pretrain.inference.model import Model

MIN_ROWS = 3


class _Estimator(base.BaseEstimator):
    task: ClassVar[str]

    def __init__(
        self,
        family: str | type = "dae",
        widths: Sequence[int] | None = None,
        epochs: float | None = None,
        finetune_epochs: float | None = None,
        unlabelled: object = None,
        overrides: Mapping[str, Any] | Sequence[str] = (),
        random_state: int | np.random.RandomState | None = 0,
        out: str | PathLike[str] | None = None,
        check_scale: bool = True,
    ) -> None:
        """Where an argument is None, the default of `pretrain.run` applies.

        Args:
            family: The pretraining method, by name or as a class.
            widths: The width of each block.
            epochs: The length of pretraining.
            finetune_epochs: The length of fine-tuning.
            unlabelled: A value of y that means "no label", such as -1. NaN and None always do.
            overrides: Any other keys of a run, as a dict or a list of "key=value".
            random_state: The seed.
            out: Where to keep the run's folder. Without it, nothing is left on disk.
            check_scale: Whether to refuse new rows on another scale than the training rows.
        """
        self.family = family
        self.widths = widths
        self.epochs = epochs
        self.finetune_epochs = finetune_epochs
        self.unlabelled = unlabelled
        self.overrides = overrides
        self.random_state = random_state
        self.out = out
        self.check_scale = check_scale

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _keys(self) -> dict[str, Any]:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        keys = {
            "family": self.family,
            "seed": seed,
            "net.widths": None if self.widths is None else [int(width) for width in self.widths],
            "layerwise.epochs": self.epochs,
            "unrolled.epochs": self.epochs,
            "finetune.epochs": self.finetune_epochs,
            "data.task": self.task,
            # Those labels have been taken out, so no other value is in doubt.
            "data.unlabelled": None if self.unlabelled is None else "",
            # Scoring is left to scikit-learn's own splits.
            "data.test_share": 0,
            "out": self.out,
            "cache": False,
            "report": False,
        }
        return {key: value for key, value in keys.items() if value is not None}

    def _checked(self, X: Any, reset: bool) -> Any:
        """Sentences and a data frame stay as they are; anything else must be numbers."""
        if not reset:
            check_is_fitted(self)
        if holds(X, str):
            return X
        is_frame = isinstance(X, pd.DataFrame)
        by_name = is_frame if reset else bool(self.model_.preprocessing.columns)
        X = validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=by_name and is_frame,
            dtype=None if by_name else "numeric",
            ensure_all_finite="allow-nan",
            ensure_min_samples=MIN_ROWS if reset else 1,
            allow_nd=True,
        )
        if by_name and not is_frame:
            return pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None))
        return X

    def _fit(self, X: Any, targets: np.ndarray | None = None) -> Self:
        check_consistent_length(X, targets)
        try:
            result = pretrain.run((X, targets), overrides=self.overrides, **self._keys())
        except UserError as error:
            # Here the key is an argument.
            message = str(error).replace("data.unlabelled= ", 'unlabelled="" ')
            raise UserError(message.replace("data.unlabelled", "unlabelled")) from None
        self.model_: Model = Model(result.model.run, result.config.device)
        # A row's result then does not depend, even by rounding, on the rows that come with it.
        self.model_.double()
        return self

    def _predictions(self, X: Any) -> pd.DataFrame:
        rows = self._checked(X, reset=False)
        return self.model_.predict(rows, check_scale=self.check_scale)


class PretrainTransformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, _Estimator):
    """Pretrains without labels, and transforms rows into their codes.

    After `fit`, `model_` is the model as `pretrain.load` gives it.
    """

    task = "none"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pretrain on the rows, images, sentences or data frame `X`. `y` is ignored."""
        self._fit(self._checked(X, reset=True))
        self._n_features_out = self.model_.run.final_stack.feature_count
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the codes of `X`, as (rows, features)."""
        rows = self._checked(X, reset=False)
        return self.model_.embed(rows, check_scale=self.check_scale)


class _Supervised(_Estimator):
    def _labels(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The labels that are given, and which rows have one."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        # As objects, since NumPy would turn a NaN among words into the word "nan".
        y = column_or_1d(np.array(y, object) if isinstance(y, list) else y, warn=True)
        if y.dtype.kind == "f" and np.isinf(y).any():
            raise ValueError("y has an infinite label")
        table = from_frame(pd.DataFrame({"y": y}), "y")
        known = has_label(table, "y", None if self.unlabelled is None else str(self.unlabelled))
        if not known.any():
            raise ValueError("y has no labels")
        return np.array(y[known].tolist()) if y.dtype == object else y[known], known

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or for regression R², over the rows that have a label."""
        labels, known = self._labels(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return self.metric(labels, self.predict(X)[known], sample_weight=weights)


class PretrainClassifier(base.ClassifierMixin, _Supervised):
    """Pretrains on all rows, and fine-tunes a classifier on those that have a label.

    After `fit`, `classes_` holds the labels, and `model_` the model as `pretrain.load` gives it.
    """

    task = "classification"
    metric = staticmethod(accuracy_score)
    score = _Supervised.score

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X` and its labels `y`, in which NaN, None or `unlabelled` marks a gap."""
        rows, (labels, known) = self._checked(X, reset=True), self._labels(y)
        check_classification_targets(labels)
        distinct = np.unique(labels)
        if len(distinct) < 2:
            raise ValueError("y has only one class")
        # As text, so that the rules of a file's labels apply.
        targets = np.full(len(known), "", object)
        targets[known] = labels.astype(str)
        self._fit(rows, targets)

        # The model knows each class by one of its spellings in y.
        positions = {class_key(text): k for k, text in enumerate(distinct.astype(str))}
        chosen = [positions[class_key(name)] for name in self.model_.classes or ()]
        self.classes_, self._class_order = distinct[sorted(chosen)], np.argsort(chosen)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities, as (rows, classes) in the order of `classes_`."""
        return self._predictions(X).iloc[:, 1 + self._class_order].to_numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row of `X`."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class PretrainRegressor(base.RegressorMixin, _Supervised):
    """Pretrains on all rows, and fine-tunes a regressor on those that have a target.

    After `fit`, `model_` is the model as `pretrain.load` gives it.
    """

    task = "regression"
    metric = staticmethod(r2_score)
    score = _Supervised.score

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X` and its targets `y`, in which NaN, None or `unlabelled` marks a gap."""
        rows, (labels, known) = self._checked(X, reset=True), self._labels(y)
        targets = np.full(len(known), np.nan)
        targets[known] = labels
        return self._fit(rows, targets)

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted target of each row of `X`, in its own units."""
        return self._predictions(X)["prediction"].to_numpy()
