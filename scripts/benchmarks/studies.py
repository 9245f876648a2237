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
    order = _stratified_order(y)
    if study.folds:
        labels, known = np.full(len(y), np.nan), np.sort(order[: max(study.budgets)])
        labels[known] = y[known]
        np.savez(study.data, x=x, y=labels)
    else:
        test, train = np.split(order, [round(study.test_share * len(y))])
        np.savez(study.data, x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])
    _write_label_orders(study, y[known] if study.folds else y[train])


def _write_label_orders(study: Study, y: np.ndarray) -> None:
    """Each seed's order of labelling, as pretrain draws it.

    Which few rows are labelled decides more of the error than how they are trained on.
    """
    import torch

    from pretrain.data.splits import label_order
    from pretrain.seeding import stream

    targets = torch.from_numpy(y).double()
    orders = [label_order(targets, True, stream(seed, "labels")) for seed in range(study.seeds)]
    np.save(study.label_orders, torch.stack(orders).numpy())


def _stratified_order(y: np.ndarray) -> np.ndarray:
    """The rows in an order of which every prefix follows the classes' proportions."""
    order, due = np.random.default_rng(0).permutation(len(y)), np.empty(len(y))
    for label in np.unique(y):
        members = y[order] == label
        due[members] = np.arange(members.sum()) / members.sum()
    return order[due.argsort(kind="stable")]
