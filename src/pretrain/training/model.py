"""Everything that the stages of a run build up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from pretrain.config.run import ModelConfig
from pretrain.data.kinds import Inputs
from pretrain.errors import UserError
from pretrain.families.base import Family, Span
from pretrain.nets.stack import Stack, build_stack
from pretrain.plugins import locate
from pretrain.seeding import seeded
from pretrain.training.stage_id import StageId


@dataclass
class StageRecord:
    """How one stage went."""

    stage_id: StageId
    seconds: float
    curve: list[dict[str, float]]
    precision: str
    # The family's settings, with its `auto` choices made.
    settings: dict[str, object] = field(default_factory=dict)
    held_out: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Taken from the cache; `seconds` is then what it cost when it was trained.
    cached: bool = False

    @property
    def steps(self) -> int:
        return int(self.curve[-1]["step"]) if self.curve else 0


class StackedModel(nn.Module):
    """The stack, and the family's objective for each stage in which it trains."""

    def __init__(
        self,
        config: ModelConfig,
        inputs: Inputs,
        classes: Sequence[str] | None,
        stack: Stack | None = None,
    ) -> None:
        super().__init__()
        self.families: dict[StageId, Family] = {}
        self.records: list[StageRecord] = []
        # The cache key of the last stage that was trained.
        self.key = ""
        self.family_class = kind = locate(config.family.target, Family)
        settings = kind.Settings.parse(config.family.model_extra or {}, under="family.")
        vocabulary = getattr(inputs, "vocabulary_size", 0)
        self.stack = stack or build_stack(config.net, inputs.shape, config.seed, vocabulary)
        outputs = len(classes) if classes else 1
        for stage in family_stages(config, len(self.stack)):
            with seeded(config.seed, *stage, "init"):
                try:
                    span = Span.over(self.stack, stage.block, inputs, outputs)
                    family = kind.for_stage(stage.stage, span, settings)
                except UserError as error:
                    raise UserError(f"{stage}: {error}") from error
            self.families[stage] = family
            self.add_module(stage.key, family)
        self.eval()

    @property
    def data_family(self) -> Family:
        """The last objective that reads the data itself, or an empty `Family` if there is none."""
        lowest = [family for family in self.families.values() if family.span.inputs is not None]
        return lowest[-1] if lowest else Family(Span(self.stack, (0, 0)), None)


def meta_model(config: ModelConfig, inputs: Inputs, classes: Sequence[str] | None) -> StackedModel:
    """The model with shapes but no values, which takes no memory however large it is."""
    try:
        with torch.device("meta"):
            return StackedModel(config, inputs, classes)
    except NotImplementedError as error:
        raise UserError(
            "a family or block reads a tensor in its constructor; do that in prepare"
        ) from error


def family_stages(config: ModelConfig, depth: int) -> list[StageId]:
    """The stages in which the family's loss is used, in order."""
    return [
        StageId(name, block)
        for name in config.stages
        if name not in ("probe", "finetune")
        for block in (range(1, depth + 1) if name == "layerwise" else [None])
    ]
