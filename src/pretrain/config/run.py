"""The settings of one run."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from pretrain.config.data import DataConfig, HintsConfig
from pretrain.config.net import NetConfig
from pretrain.config.schema import Auto, Location, OneOrMore, Section
from pretrain.config.stages import FinetuneConfig, JointConfig, ProbeConfig, StageConfig, StageName

Budget = PositiveInt | Literal["all"]

# Keys that change no result, and so may differ between a run and its resumption.
INCIDENTAL = ("out", "cache", "cache_dir", "cache_gb", "report", "asked")
# The `data.name` of a run whose data was given in Python.
IN_MEMORY = "in_memory"
# Keys whose `auto` depends on the machine.
HARDWARE = ("device", "precision", "graphs", "threads")


class FamilyConfig(Section):
    """The family's class; its other keys are checked against that class's own `Settings`."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")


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
    out: Location | None = None
    cache: bool = True
    cache_dir: Location | None = None
    cache_gb: PositiveFloat = 5
    report: bool = True
    # In a saved config: the dotted keys that were resolved from the data, as they were asked for.
    asked: dict[str, Any] | None = None
    layerwise: StageConfig
    unrolled: StageConfig
    probe: ProbeConfig = ProbeConfig()
    finetune: FinetuneConfig
    joint: JointConfig

    @field_validator("stages")
    @classmethod
    def _in_order(cls, stages: list[StageName]) -> list[StageName]:
        ordered = [stage for stage in get_args(StageName) if stage in stages]
        if stages != ordered or {"finetune", "joint"} <= set(stages):
            raise ValueError(
                "should be in the order layerwise, unrolled, probe, then finetune or joint"
            )
        return stages

    def essentials(self) -> dict[str, Any]:
        """The settings that decide the result, without those that say where things go."""
        return self.model_dump(mode="json", by_alias=True, exclude=set(INCIDENTAL))

    def settings_on_any_device(self) -> dict[str, Any]:
        """What a resumed study must repeat, on whichever device it goes on."""
        return {k: v for k, v in self.essentials().items() if k == "threads" or k not in HARDWARE}

    @property
    def pretraining_stages(self) -> list[StageName]:
        return [stage for stage in self.stages if stage in ("layerwise", "unrolled")]

    @property
    def supervised_stage(self) -> StageName | None:
        return self.stages[-1] if self.stages[-1] in ("probe", "finetune", "joint") else None
