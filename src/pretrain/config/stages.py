"""The settings of the stages of training."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from pretrain.config.schema import Auto, Fraction, OpenFraction, Section

StageName = Literal["layerwise", "unrolled", "finetune", "joint"]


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
    patience: PositiveInt | None
    hints: bool


class FinetuneConfig(StageConfig):
    encoder_lr: NonNegativeFloat | Auto
    encoder_share: Annotated[float, Field(ge=0, le=1)] | Auto
    freeze: NonNegativeInt | Literal["all"]
    dropout: Fraction
    input_noise: NonNegativeFloat | Auto
    label_smoothing: Fraction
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


class JointConfig(Section):
    weight: NonNegativeFloat
    batch_size: NonNegativeInt
    own_control: bool
