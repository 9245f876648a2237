"""Everything that the stages of a run build up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from pretrain.config.run import ModelConfig
from pretrain.data.kinds import Preprocessing
from pretrain.errors import UserError
from pretrain.families.base import Family, Span
from pretrain.nets.stack import Stack, build_stack
from pretrain.plugins import locate
from pretrain.seeding import seeded
from pretrain.training.stage_id import StageId


@dataclass
class StageRecord:
    place: StageId
    seconds: float
    curve: list[dict[str, float]]
    precision: str
    # The family's, with its `auto` choices made.
    settings: dict[str, object] = field(default_factory=dict)
    held_out: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Taken from the cache; `seconds` is then what it cost when it was trained.
    cached: bool = False

    @property
    def steps(self) -> int:
        return int(self.curve[-1]["step"]) if self.curve else 0


class StackedModel(nn.Module):
    """The stack, and the family's objective for each place at which it trains."""

    def __init__(
        self,
        config: ModelConfig,
        inputs: Preprocessing,
        classes: Sequence[str] | None,
        stack: Stack | None = None,
    ) -> None:
        super().__init__()
        self.families: dict[StageId, Family] = {}
        self.records: list[StageRecord] = []
        # In the cache, of the last stage that was trained.
        self.key = ""
        kind = locate(config.family.target, Family)
        settings = kind.Settings.parse(config.family.model_extra or {}, under="family.")
        self.stack = stack or build_stack(config.net, inputs.shape, config.seed)
        for place in family_places(config, len(self.stack)):
            span = replace(_span(self.stack, place, inputs), outputs=len(classes) if classes else 1)
            with seeded(config.seed, *place, "init"):
                try:
                    family = kind.for_stage(place.stage, span, settings)
                except UserError as error:
                    raise UserError(f"{place}: {error}") from error
            self.families[place] = family
            self.add_module(place.key, family)
        self.eval()

    @property
    def data_family(self) -> Family:
        """The last objective whose input is the data itself, or else one that can do nothing."""
        lowest = [family for family in self.families.values() if family.span.start == 0]
        return lowest[-1] if lowest else Family(Span(self.stack, (0, 0)), None)


def meta_model(
    config: ModelConfig, inputs: Preprocessing, classes: Sequence[str] | None
) -> StackedModel:
    """The model with shapes but no values, which takes no memory however large it is."""
    try:
        with torch.device("meta"):
            return StackedModel(config, inputs, classes)
    except NotImplementedError as error:
        raise UserError(
            "a family or block reads a tensor in its constructor; do that in prepare"
        ) from error


def family_places(config: ModelConfig, depth: int) -> list[StageId]:
    return [
        StageId(stage, block)
        for stage in config.stages
        if stage != "finetune"
        for block in (range(1, depth + 1) if stage == "layerwise" else [None])
    ]


def _span(stack: Stack, place: StageId, inputs: Preprocessing) -> Span:
    start = (place.block or 1) - 1
    blocks = stack.part(start, place.block)
    if start:
        return Span(blocks, stack.blocks[start - 1].activation.bounds, start)
    return Span(blocks, inputs.bounds, category_sizes=inputs.category_sizes)
