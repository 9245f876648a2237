"""What is kept of a finished run, whether it comes from a folder or straight from training."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from torch import Tensor

from pretrain.config.run import ModelConfig
from pretrain.data.kinds import Inputs
from pretrain.errors import UserError
from pretrain.nets.stack import Stack
from pretrain.storage.record import RunRecord
from pretrain.storage.run_folder import record_of, reference_of
from pretrain.training.fit import Fit
from pretrain.training.model import StackedModel
from pretrain.training.network import Predictor
from pretrain.training.tasks import Task


@dataclass(frozen=True)
class SavedRun:
    config: ModelConfig
    preprocessing: Inputs
    classes: list[str] | None
    # As it was before any fine-tuning.
    pretrained: StackedModel
    # Both None if the run saw no labels.
    task: Task | None
    network: Predictor | None
    # What `training.outliers.build_reference` kept of the training rows, and their fingerprints.
    reference: dict[str, Tensor]
    record: RunRecord
    # The files that it was trained and tested on.
    data_paths: list[Path] = field(default_factory=list)

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        """With copies of the modules on the CPU, since other fits may share them."""
        if fit.error:
            raise fit.error
        reference = {name: tensor.cpu() for name, tensor in reference_of(fit).items()}
        pretrained, network = copy.deepcopy((fit.pretrained, fit.network))
        return cls(
            fit.plan,
            fit.data.preprocessing,
            fit.data.classes,
            pretrained.cpu().eval(),
            fit.task,
            network and network.cpu().eval(),
            reference,
            record_of(fit),
        )

    @property
    def final_stack(self) -> Stack:
        """The stack after fine-tuning, if there was any."""
        return (self.network or self.pretrained).stack

    def encoder(self, block: int | str, pretrained: bool) -> Callable[[Tensor], Tensor]:
        """The function from prepared rows to the flat codes that `Model.embed` is asked for."""
        model = self.pretrained
        if block == "latent":
            family = list(model.families.values())[-1] if model.families else model.data_family
            return lambda x: family.latent(model.stack.part(0, family.span.start)(x)).flatten(1)
        stack = model.stack if pretrained else self.final_stack
        if block == "top":
            return stack.features
        if block not in range(1, len(stack) + 1):
            raise UserError(f"block={block}: the model has blocks 1 to {len(stack)}")
        part = stack.part(0, int(block))
        return lambda x: part.blocks[-1].read(part(x))

    def require_own_values(self, action: str) -> None:
        if not self.preprocessing.reads_values:
            raise UserError(
                f"this model cannot {action}: its network sees tokens or a backbone's features, "
                "and not the data itself; use predict or embed"
            )
