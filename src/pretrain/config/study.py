"""The keys that a study adds to those of a run. Nothing here imports torch."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pretrain.config.run import Budget
from pretrain.config.schema import Auto, OneOrMore, Section, Text

MAX_SEEDS = 1000
MAX_FOLDS = 100
# Of a grid, and the trials of a search.
MAX_JOBS = 10_000


class SlurmConfig(Section):
    partition: Text | None
    account: Text | None
    gpus: NonNegativeInt
    # Slurm may warn a job of its time limit a minute and a half before it.
    minutes: Annotated[int, Field(ge=3)]
    memory_gb: PositiveFloat | None
    requeues: NonNegativeInt
    options: dict[str, bool | Text]


class WorkersConfig(Section):
    """Where jobs run. None of this changes a result."""

    workers: PositiveInt | Auto
    launcher: Literal["local", "slurm"]
    slurm: SlurmConfig


class ScoringConfig(WorkersConfig):
    """The keys that `compare` and `sweep` share."""

    seeds: Annotated[int, Field(gt=0, le=MAX_SEEDS)]
    folds: Literal[0] | Annotated[int, Field(ge=2, le=MAX_FOLDS)] | Auto
    measure: Literal["auto", "error", "balanced_error", "brier", "mae", "rmse"]
    generation: PositiveInt


class SweepConfig(ScoringConfig):
    trials: Annotated[int, Field(gt=0, le=MAX_JOBS)]


class KindDefaults(Section):
    """What a comparison tries on one kind of data, unless it is told otherwise."""

    families: list[str]
    self_training: bool = False
    # What the `self-training` baseline changes in the control.
    self_training_overrides: list[str] = Field(default_factory=lambda: ["finetune.consistency=1"])
    # Overrides that put a family's arm on the network where it does best.
    networks: dict[str, list[str]] = Field(default_factory=dict)
    # Whether each of those arms is also averaged with the default control.
    averages: bool = False


class ArmsConfig(Section):
    arms: dict[str, Annotated[list[str], OneOrMore]]


class StudyConfig(ScoringConfig, ArmsConfig):
    """The keys that `compare` adds to those of a run."""

    families: Auto | Annotated[list[str], OneOrMore]
    averages: Auto | Annotated[list[str], OneOrMore]
    by_kind: dict[str, KindDefaults]
    labels: Auto | Annotated[list[Budget], OneOrMore, Field(min_length=1)]
    control: str
    baselines: bool
    self_training: bool | Auto
    backbone_baseline: Text | None
    time_matched: bool
    trials: Annotated[int, Field(ge=0, le=MAX_JOBS)]


# Runs are compared row by row and seed by seed, so no arm or trial may have its own of these.
SHARED_KEYS = {"data", "seed", "score_on", "out", "init", *StudyConfig.model_fields}
