"""Where in a run some training happens. Nothing here imports torch."""

from typing import NamedTuple

from pretrain.config.stages import StageName


class StageId(NamedTuple):
    """A stage, and in `layerwise` the block that it trains, counted from 1."""

    stage: StageName
    block: int | None = None

    def __str__(self) -> str:
        return f"{self.stage}, block {self.block}" if self.block else self.stage

    @property
    def key(self) -> str:
        return f"{self.stage}_{self.block}" if self.block else self.stage

    @property
    def section(self) -> str:
        """Its settings and random streams: `joint` shares those of `finetune`, its control."""
        return "finetune" if self.stage == "joint" else self.stage
