"""The metrics, in words for a reader who is not a statistician."""

from hanse.data.schema import Target
from hanse.models.metrics import Scores

TITLES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "c_index": "C-index",
    "c_index_within_sites": "C-index within sites",
    "loss": "Loss",
}
LOWER_IS_BETTER = ("mae", "rmse", "loss")

_MEANINGS = {
    "auc": "How often a positive case is ranked above a negative one. 0.5 is chance and 1 is perfect.",
    "accuracy": "The share of rows given the right class.",
    "balanced_accuracy": "Accuracy with every class counted equally, however rare it is.",
    "sensitivity": "The share of positive cases that the model finds, at a 50% threshold.",
    "specificity": "The share of negative cases that the model clears, at a 50% threshold.",
    "mae": "How far off a prediction is on average, in the target's units. Lower is better.",
    "rmse": "Also in the target's units, but large errors count for more. Lower is better.",
    "r2": "The share of the variation explained. 0 is no better than the mean and 1 is perfect.",
    "c_index": "How often, over all pairs of test patients, the earlier event is given the higher risk. 0.5 is chance.",
    "c_index_within_sites": "How often the earlier event is given the higher risk, counting only pairs of "
    "patients at one site.",
}
_AUC_OF_MANY = "How often a class's cases are ranked above the rest, averaged over classes. 0.5 is chance."
_LOSSES = {
    "classification": "Log loss, which punishes confident mistakes most",
    "regression": "The mean squared error",
    "count": "The mean Poisson deviance, a measure of misfit for counts",
    "survival": "Cox's negative log partial likelihood per event, a measure of misfit",
}


def meaning(name: str, target: Target) -> str:
    if name == "loss":
        return f"{_LOSSES[target.task]}. Lower is better."
    return _AUC_OF_MANY if name == "auc" and len(target.classes) > 2 else _MEANINGS[name]


def direction(name: str) -> str:
    return "lower is better" if name in LOWER_IS_BETTER else "higher is better"


def headline(*all_scores: Scores) -> str | None:
    """The metric to compare on: the first of the main ones that any of these has a value for."""
    for name in ("auc", "accuracy", "mae", "c_index", "c_index_within_sites"):
        if any(name in scores and scores[name].value is not None for scores in all_scores):
            return name
    return None
