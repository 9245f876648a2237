"""The data of a comparison, written once so that both sides get the same rows."""

from pathlib import Path

import numpy as np

from benchmarks.work import Study


def write_data(study: Study, table: Path | None, target: str | None) -> None:
    """With test rows or, for cross-validation, with NaN for all labels but the budget's."""
    if study.table and table:
        import pandas as pd

        frame = pd.read_csv(table)
        y = frame.pop(target).factorize()[0]
        x = frame.to_numpy(np.float32)
    else:
        from sklearn.datasets import load_digits

        digits = load_digits()
        x, y = digits.images[:, None].astype(np.float32), digits.target
    order = stratified_order(y, 0)
    if study.folds:
        labels, known = np.full(len(y), np.nan), order[: max(study.budgets)]
        labels[known] = y[known]
        np.savez(study.data, x=x, y=labels)
    else:
        test, train = np.split(order, [round(study.test_share * len(y))])
        np.savez(study.data, x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])


def stratified_order(y: np.ndarray, seed: int) -> np.ndarray:
    """The rows in an order of which every prefix follows the classes' proportions."""
    order, due = np.random.default_rng(seed).permutation(len(y)), np.empty(len(y))
    for label in np.unique(y):
        members = y[order] == label
        due[members] = np.arange(members.sum()) / members.sum()
    return order[due.argsort(kind="stable")]
