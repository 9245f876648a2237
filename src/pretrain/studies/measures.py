"""How predictions are scored. Each measure is a mean of row losses, or the root of one.

Predictions are class probabilities, (rows, classes), or values, (rows,). Lower scores are better.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pretrain.errors import UserError

# Once one class has more than this share of the rows, the error says little about the others.
DOMINANT_SHARE = 0.8


def _errors(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return 100.0 * (probabilities.argmax(-1) != targets)


def _balanced_errors(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return _errors(probabilities, targets) * class_weights(targets)


def _brier_scores(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    truth = np.arange(probabilities.shape[-1]) == targets[:, None]
    return ((probabilities.astype(float) - truth) ** 2).sum(-1)


def _absolute_errors(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.abs(values.astype(float) - targets)


def _squared_errors(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return (values.astype(float) - targets) ** 2


def class_weights(targets: np.ndarray) -> np.ndarray:
    """A weight for each row, with mean 1, under which every class counts equally."""
    _, classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    return len(targets) / (len(sizes) * sizes[classes])


@dataclass(frozen=True)
class Measure:
    # As a sentence names it.
    words: str
    row_losses: Callable[[np.ndarray, np.ndarray], np.ndarray]
    for_classes: bool
    unit: str = ""
    root: bool = False


MEASURES = {
    "error": Measure("error", _errors, for_classes=True, unit="%"),
    "balanced_error": Measure("balanced error", _balanced_errors, for_classes=True, unit="%"),
    "brier": Measure("Brier score", _brier_scores, for_classes=True),
    "mae": Measure("mean absolute error", _absolute_errors, for_classes=False),
    "rmse": Measure("RMSE", _squared_errors, for_classes=False, root=True),
}


def familiar_measure(measure: str) -> str:
    """The measure that is always shown beside `measure`: error or RMSE."""
    return "error" if MEASURES[measure].for_classes else "rmse"


def choose_measure(
    asked: str, targets: np.ndarray, classes: Sequence[str] | None, cross_validated: bool
) -> str:
    """Resolve `measure=auto` for the scored rows' `targets`, or check the measure asked for."""
    if asked != "auto":
        suitable = [name for name, m in MEASURES.items() if m.for_classes == bool(classes)]
        if asked not in suitable:
            task = "classes" if classes else "a numeric target"
            raise UserError(
                f"measure={asked} cannot score {task}; choose from auto, {', '.join(suitable)}"
            )
        return asked
    if not classes:
        # Squared errors are decided by a few extreme rows, which the scored ones may lack.
        return "mae"
    if cross_validated:
        return "brier"
    sizes = np.unique(np.asarray(targets), return_counts=True)[1]
    return "balanced_error" if sizes.max() > DOMINANT_SHARE * sizes.sum() else "error"


def score(measure: str, predictions: np.ndarray, targets: np.ndarray) -> float:
    """One run's score. With a leading axis of seeds, the mean of their scores."""
    means = MEASURES[measure].row_losses(np.asarray(predictions), np.asarray(targets)).mean(-1)
    return float(np.mean(np.sqrt(means) if MEASURES[measure].root else means))


def all_scores(predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """What runs.csv holds of one run. With two classes, F1 is that of the rarer."""
    if predictions.ndim == 1:
        rmse, variance = score("rmse", predictions, targets), float(targets.var())
        r2 = 1 - rmse**2 / variance if variance else 0.0
        return {"rmse": rmse, "r2": r2, "mae": score("mae", predictions, targets)}
    names = ("error", "balanced_error", "brier")
    scores = {name: score(name, predictions, targets) for name in names}
    scores["balanced_accuracy"] = 100 - scores["balanced_error"]
    if predictions.shape[1] == 2 and len(np.unique(targets)) == 2:
        from sklearn.metrics import f1_score, roc_auc_score

        rarer = int(2 * targets.sum() <= len(targets))
        scores["auc"] = float(roc_auc_score(targets, predictions[:, 1]))
        scores["f1"] = float(f1_score(targets, predictions.argmax(1), pos_label=rarer))
    return scores


def calibrated(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The probabilities under the one temperature that best fits `targets`."""
    # Here, so that reading a study's records does not import torch.
    import torch

    from pretrain.training.tasks import Classification

    logits = torch.tensor(np.log(probabilities.astype(float).clip(1e-30)))
    task = Classification(logits.shape[1]).calibrated(logits, torch.tensor(targets))
    return task.predictions(logits)


def reliability(
    probabilities: np.ndarray, targets: np.ndarray, bins: int = 10
) -> list[tuple[float, float]]:
    """Stated probability and observed frequency, in up to `bins` groups of rows of equal size.

    With two classes it is the probability of the rarer; with more, that of the answer given.
    A leading axis of seeds is pooled.
    """
    if probabilities.shape[-1] == 2:
        rarer = int(2 * targets.sum() <= len(targets))
        stated = probabilities[..., rarer]
        happened = np.broadcast_to(targets == rarer, stated.shape)
    else:
        stated, happened = probabilities.max(-1), probabilities.argmax(-1) == targets
    stated, happened = stated.ravel(), happened.ravel()
    # About 20 rows to a group, below which a frequency is mostly noise.
    count = int(np.clip(len(targets) // 20, 2, bins))
    edges = np.quantile(stated, np.linspace(0, 1, count + 1)[1:-1])
    groups = np.searchsorted(edges, stated)
    return [
        (float(stated[groups == group].mean()), float(happened[groups == group].mean()))
        for group in np.unique(groups)
    ]
