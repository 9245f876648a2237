"""The settings of the stages of training."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pretrain.config.schema import Auto, Fraction, OpenFraction, Section

StageName = Literal["layerwise", "unrolled", "probe", "finetune", "joint"]

MAX_CANDIDATES = 32
MAX_VIEWS = 64


class StageConfig(Section):
    epochs: PositiveFloat | Auto
    steps: PositiveInt | None = None
    effort: PositiveFloat | Auto
    batch_size: PositiveInt
    optimizer: Literal["adam", "sgd"]
    lr: PositiveFloat
    momentum: Fraction
    schedule: Literal["one_cycle", "constant"]
    weight_decay: NonNegativeFloat | Auto
    l2: NonNegativeFloat
    weight_elimination: NonNegativeFloat
    elimination_scale: PositiveFloat
    clip: NonNegativeFloat = 0
    patience: PositiveInt | None
    hints: bool


class ProbeConfig(Section):
    views: Annotated[int, Field(ge=1, le=MAX_VIEWS)] | Auto = "auto"
    strength: PositiveFloat | Auto = "auto"
    self_training: bool = False


class Candidate(Section):
    """The settings in which one of the averaged networks differs from the `finetune` section."""

    encoder_lr: NonNegativeFloat | None = None
    dropout: Fraction | None = None
    input_noise: NonNegativeFloat | None = None
    selective_noise: NonNegativeFloat | None = None
    weight_decay: NonNegativeFloat | None = None


class FinetuneConfig(StageConfig):
    encoder_lr: NonNegativeFloat | Auto
    encoder_share: Annotated[float, Field(ge=0, le=1)] | Auto
    default_share: Annotated[float, Field(ge=0, le=1)] = 1
    freeze: NonNegativeInt | Literal["all"]
    dropout: Fraction | Auto
    input_noise: NonNegativeFloat | Auto
    selective_noise: NonNegativeFloat = 0
    label_smoothing: Fraction | Auto
    candidates: Annotated[list[Candidate], Field(max_length=MAX_CANDIDATES)] | Auto = Field([])
    shortcut: bool | Auto = False
    calibrate: bool | Auto = False
    validation: OpenFraction
    propagation: NonNegativeFloat = 0
    propagation_rounds: PositiveInt = 2
    neighbours: PositiveInt = 10
    consistency: NonNegativeFloat = 0
    confidence: Fraction = 0.8
    unlabelled_batch_size: PositiveInt = 96

    @property
    def self_trains(self) -> bool:
        return bool(self.propagation or self.consistency)


class FinetunePlan(FinetuneConfig):
    """The `finetune` section of a plan. If the run fine-tunes, no `auto` is left in it."""

    if TYPE_CHECKING:
        epochs: float
        weight_decay: float
        encoder_lr: float
        freeze: int
        dropout: float
        input_noise: float
        label_smoothing: float
        candidates: list[Candidate]
        shortcut: bool
        calibrate: bool

    @property
    def members(self) -> list[Self]:
        """The settings of each network that is trained."""
        changes = [candidate.model_dump(exclude_none=True) for candidate in self.candidates]
        return [self.but(**change) for change in changes] or [self]


class JointConfig(Section):
    weight: NonNegativeFloat
    batch_size: NonNegativeInt
    own_control: bool
