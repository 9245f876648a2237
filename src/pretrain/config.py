"""Typed settings. The defaults are in configs/; nothing here imports torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from pretrain.schema import Auto, Fraction, OpenFraction, Section

StageName = Literal["layerwise", "unrolled", "finetune", "joint"]
ActivationName = Literal["relu", "leaky_relu", "elu", "gelu", "sigmoid", "tanh", "linear"]
Budget = PositiveInt | Literal["all"]
# Made absolute at once, so that a saved config replays from any folder.
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
# Keys that change no result, and so may differ between a run and its resumption.
INCIDENTAL = ("out", "cache", "cache_dir", "cache_gb", "report")
# In YAML, a column named 2024 is a number.
Text = Annotated[str, Field(coerce_numbers_to_str=True)]


def _anchor_label_file(target: str) -> str:
    return str(Path(target).expanduser().absolute()) if target.lower().endswith(".npy") else target


class Reading(Section):
    """What to assume about a file where the file itself does not tell."""

    sheet: Text | None = None
    decimal: Literal["auto", "point", "comma"] = "auto"
    layout: Literal["auto", "channels_first", "channels_last"] = "auto"
    image_size: PositiveInt | None = None


class DataConfig(Reading):
    name: str
    root: Location
    flips: bool
    path: Location | None
    test_path: Location | None
    target: Annotated[Text, AfterValidator(_anchor_label_file)] | None
    task: Literal["auto", "classification", "regression", "none"]
    unlabelled: Text | None
    test_share: Fraction
    group: Text | None
    time: Text | None
    split_identical: bool
    numeric: Annotated[list[Text], OneOrMore]
    categorical: Annotated[list[Text], OneOrMore]
    ignore: Annotated[list[Text], OneOrMore]


class NetConfig(Section):
    block: str
    widths: Annotated[list[PositiveInt], OneOrMore, Field(min_length=1)] | Auto
    dense: Annotated[list[PositiveInt], OneOrMore]
    activation: ActivationName | list[ActivationName]
    batch_norm: bool | Auto
    kernel: PositiveInt | list[PositiveInt] | Auto
    pool: PositiveInt | list[PositiveInt]
    options: dict[str, Any]


class HintsConfig(Section):
    shift: Fraction
    rotate: Annotated[float, Field(ge=0, le=180)]
    scale: Fraction
    flip: bool | Auto
    elastic: Fraction = 0
    crop: Fraction = 0
    colour: Fraction = 0
    cutout: Fraction = 0
    clean: Fraction = 0

    @property
    def active(self) -> bool:
        return any(vars(self.but(clean=0)).values())


class FamilyConfig(Section):
    """The family's class; its other keys are checked against that class's own `Settings`."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")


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


class ModelConfig(Section):
    """The part of a run's settings from which its modules are built."""

    net: NetConfig
    family: FamilyConfig
    stages: Annotated[list[StageName], OneOrMore, Field(min_length=1)]
    seed: NonNegativeInt


class RunConfig(ModelConfig):
    data: DataConfig
    hints: HintsConfig
    init: Location | None
    imports: Annotated[list[str], OneOrMore]
    labels: Annotated[Budget, BeforeValidator(lambda value: "all" if value == "auto" else value)]
    score_on: Literal["test", "validation"]
    device: str
    precision: Literal["auto", "fp32", "bf16", "mixed"]
    graphs: bool | Auto = "auto"
    threads: PositiveInt | Auto
    out: Location | None
    cache: bool = True
    cache_dir: Location | None = None
    cache_gb: PositiveFloat = 5
    report: bool = True
    layerwise: StageConfig
    unrolled: StageConfig
    finetune: FinetuneConfig
    joint: JointConfig

    @field_validator("stages")
    @classmethod
    def _in_order(cls, stages: list[StageName]) -> list[StageName]:
        ordered = [stage for stage in get_args(StageName) if stage in stages]
        if stages != ordered or {"finetune", "joint"} <= set(stages):
            raise ValueError("should be in the order layerwise, unrolled, then finetune or joint")
        return stages

    def essentials(self) -> dict[str, Any]:
        """The settings that decide the result, without those that say where things go."""
        return self.model_dump(mode="json", by_alias=True, exclude=set(INCIDENTAL))

    @property
    def pretraining_stages(self) -> list[StageName]:
        return [stage for stage in self.stages if stage in ("layerwise", "unrolled")]

    @property
    def supervised_stage(self) -> StageName | None:
        return self.stages[-1] if self.stages[-1] in ("finetune", "joint") else None


class InputConfig(Reading):
    path: Location | None


class UseConfig(Section):
    """The settings of the commands that use a saved run."""

    model: Location
    data: InputConfig
    out: Location | None
    block: PositiveInt | Literal["top", "latent"]
    pretrained: bool
    blanks_only: bool
    count: Annotated[int, Field(gt=0, le=1_000_000)]
    seed: NonNegativeInt
    device: str
    imports: Annotated[list[str], OneOrMore]
