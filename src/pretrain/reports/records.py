"""Names for the scores that runs save."""

from pretrain.reports.content import capitalised

# The scores that a report leads with: for each, its name in words and its unit.
MEASURES = {"error": ("error", "%"), "rmse": ("RMSE", ""), "squared_error": ("squared error", "")}
SCORE_NAMES = {
    "error": "Error (%)",
    "balanced_accuracy": "Balanced accuracy (%)",
    "balanced_error": "Balanced error (%)",
    "majority_error": "Majority-class error (%)",
    "brier": "Brier score",
    "auc": "AUC",
    "f1": "F1",
    "mae": "Mean absolute error",
    "rmse": "RMSE",
    "r2": "R²",
    "constant_rmse": "RMSE of the mean",
}


def score_name(key: str) -> str:
    return SCORE_NAMES.get(key) or capitalised(key.replace("_", " "))
