"""What a comparison is judged from: its arms, its scored rows and each run's predictions."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Role = Literal["control", "pretrained", "baseline"]

# The baselines that a verdict has something to say about.
LINEAR = "linear"
SELF_TRAINING = "self-training"


@dataclass(frozen=True)
class ArmRole:
    role: Role
    # The arms that it is compared with: its matched control first, and the default one last.
    controls: tuple[str, ...] = ()
    # For the report, where the name does not say what the arm is.
    description: str = ""
    # Its blocks fine-tune at a lower rate than its controls', which alone might make it lose.
    slower: bool = False


@dataclass
class Design:
    """All that is known of a comparison before its first run."""

    data: str
    # By name, in the order of the table.
    arms: dict[str, ArmRole]
    # What the verdict tests: a key of `MEASURES`.
    measure: str
    planned_runs: int
    # 0 for one held-out split.
    folds: int = 0
    # How many labels a budget can draw from. A budget of as many has the same rows in each seed.
    training_labels: int | None = None
    score_on: str = "test"
    # The name of a numeric target, whose units the scores have.
    target: str = ""
    # The default control's network and device, in words.
    network: str = ""
    # The linear baseline, which a sound control does not clearly trail.
    linear: str = LINEAR
    warnings: list[str] = field(default_factory=list)
    # The study's own keys, which are saved in study.yaml.
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def scoring(self) -> str:
        """The word before a score's name, as in "test error"."""
        return "cross-validated" if self.folds else self.score_on


@dataclass(frozen=True)
class ScoredRows:
    # Class numbers, or values.
    targets: np.ndarray
    # Rows with the same number are not independent, such as those of one patient.
    units: np.ndarray | None = None


@dataclass
class ArmRun:
    """One arm at one budget and seed; under cross-validation, all its folds together."""

    arm: str
    labels: int
    seed: int
    # Probabilities (rows, classes) or values (rows,). They are not saved with the comparison.
    predictions: np.ndarray | None = field(default=None, repr=False, compare=False)
    # Why the run failed, if it did.
    problem: str | None = None
    seconds: float = 0.0
    parameters: int | None = None
    notes: list[str] = field(default_factory=list)
    # The supervised training loss, as (step, loss).
    curve: list[tuple[float, float]] = field(default_factory=list, repr=False)
    # Relative to the comparison's folder.
    folder: str = ""
    # Computed from the predictions when the run is first recorded.
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    """The model in best/."""

    arm: str
    labels: int
    # What it had the best score on: the scored rows of a cross-validation, or a split of the
    # budget. "only" means that there was no other candidate.
    how: Literal["cross-validation", "split", "only"]
