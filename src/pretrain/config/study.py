"""The keys that a study adds to those of a run. Nothing here imports torch."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pretrain.config.run import Budget
from pretrain.config.schema import Auto, OneOrMore, Section, Text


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


class SweepConfig(WorkersConfig):
    trials: PositiveInt
    seeds: PositiveInt
    generation: PositiveInt


class ArmsConfig(Section):
    arms: dict[str, Annotated[list[str], OneOrMore]]


class StudyConfig(WorkersConfig, ArmsConfig):
    """The keys that `compare` adds to those of a run."""

    families: Auto | Annotated[list[str], OneOrMore]
    default_families: list[str]
    labels: Auto | Annotated[list[Budget], OneOrMore, Field(min_length=1)]
    control: str
    seeds: PositiveInt
    baselines: bool
    time_matched: bool
    trials: NonNegativeInt
    generation: PositiveInt


# Runs are compared row by row and seed by seed, so no arm or trial may have its own of these.
SHARED_KEYS = {"data", "seed", "score_on", "out", "init", *StudyConfig.model_fields}
