"""The control: the stack keeps its random initialisation."""

from typing import Any

from pretrain.config.stages import StageName
from pretrain.errors import UserError
from pretrain.families.base import Family, Span


class RandomInitialisation(Family):
    @classmethod
    def for_stage(cls, stage: StageName, span: Span, settings: Any) -> Family:
        raise UserError("the control has no objective to train; use 'stages=[finetune]'")
