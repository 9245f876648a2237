"""A run's `result.json`, as a type. docs/outputs.md describes each field."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PositiveFloat

from pretrain.config.stages import StageName
from pretrain.errors import one_line
from pretrain.training.stage_id import StageId

FORMAT = 1
Scores = dict[str, int | float]


class StageSummary(BaseModel):
    stage: StageName
    block: int | None
    steps: int
    seconds: float
    precision: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    held_out: Scores = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    cached: bool = False

    @property
    def name(self) -> str:
        return str(StageId(self.stage, self.block))


class RunRecord(BaseModel):
    format: int = FORMAT
    # A grid's job is `refused` if its settings are invalid.
    status: Literal["done", "failed", "refused"] = "done"
    error: str | None = None
    traceback: str | None = None
    test: Scores | None = None
    validation: Scores | None = None
    # If the scores are cross-validated, the number of folds.
    folds: int | None = None
    # If the model is an average, the arms whose runs lie in its folder `averaged_with`.
    averaged_with: list[str] | None = None
    # For classes: the logits are divided by this to calibrate the probabilities.
    temperature: PositiveFloat | None = None
    labels: int = 0
    early_stopping_labels: int | None = None
    seconds: dict[str, float] = Field(default_factory=dict)
    parameters: int | None = None
    stages: list[StageSummary] = Field(default_factory=list)
    # About the data: what only the user can judge.
    warnings: list[str] = Field(default_factory=list)
    seed: int | None = None
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    # The SHA-256 of each file that the run wrote. 0.2.0 recorded none.
    checksums: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def failure(cls, error: Exception, status: Literal["failed", "refused"] = "failed") -> Self:
        return cls(status=status, error=one_line(error))

    @property
    def scores(self) -> Scores:
        """On the test or validation rows, whichever the run was scored on, without their count."""
        scores = self.test or self.validation or {}
        return {name: value for name, value in scores.items() if name != "rows"}

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def notes(self) -> list[str]:
        return [f"{stage.name}: {note}" for stage in self.stages for note in stage.notes]

    def as_json(self) -> dict[str, Any]:
        """Without the fields that do not apply to this run."""
        return {name: value for name, value in self.model_dump().items() if value is not None}
