"""What a family is: an objective over a span of blocks, and whatever else it needs for that."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from pretrain.config.net import NetConfig
from pretrain.config.schema import Section
from pretrain.config.stages import StageName
from pretrain.data.kinds import Inputs
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.common.span import Batch as Batch
from pretrain.families.common.span import Span as Span
from pretrain.families.exhibits import Exhibit
from pretrain.nets.stack import block_class

# Named parts of a loss, already weighted: training minimises their sum.
Terms = dict[str, Tensor]


class Family(nn.Module):
    """Subclasses define `Settings` and `loss`; the other methods are there to be overridden.

    The constructor raises `UserError` for settings that do not suit the span, and it runs once
    before any training for that purpose, on tensors without values. The span's blocks are not
    submodules: a family's parameters are only its own.

    Args:
        span: The blocks to train, and what is known of their input.
        settings: The keys under `family`, as an instance of the class's `Settings`.
    """

    class Settings(Section):
        pass

    # True where `prepare` alone fits the blocks, with no gradient steps.
    closed_form: ClassVar[bool] = False
    # True where the loss leaves out batch norm, which is then set to change nothing.
    skips_norm: ClassVar[bool] = False
    # False where a lower loss is not a better fit, so that it cannot stop training early.
    loss_measures_fit: ClassVar[bool] = True
    # True where, in `joint`, `predict` takes the place of the network in the supervised loss.
    owns_head: ClassVar[bool] = False
    # True where only blocks with one weight matrix will do, so that `net=auto` chooses those.
    needs_one_matrix: ClassVar[bool] = False

    def __init__(self, span: Span, settings: Any) -> None:
        super().__init__()
        self.span = span
        self.settings = settings
        # Things that the user should be told, in words.
        self.notes: list[str] = []

    @classmethod
    def default_net(cls, net: NetConfig, inputs: Inputs) -> NetConfig:
        """Return `net` with a value for each key that is `auto`."""
        if inputs.kind == "text" and net.block == "dense":
            net = net.but(block="words")
        net = net.fill(block=cls.default_block(net, inputs))
        return block_class(net.block).layout(net, inputs.shape)

    @classmethod
    def default_block(cls, net: NetConfig, inputs: Inputs) -> str:
        """What `net.block=auto` stands for. Widths, kernels or pools alone mean plain blocks."""
        laid_out = any(value != "auto" for value in (net.widths, net.kernel, net.pool))
        needs_plain = laid_out or cls.needs_one_matrix
        return "conv" if inputs.default_block == "resnet" and needs_plain else inputs.default_block

    @classmethod
    def for_stage(cls, stage: StageName, span: Span, settings: Any) -> "Family":
        """The objective in `stage`; raises `UserError`, with the reason, where there is none."""
        return cls(span, settings)

    def prepare(self, rows: Rows) -> None:
        """Learn what is needed from the span's clean training inputs, before the first step."""

    def inherit(self, earlier: Sequence["Family"]) -> None:
        """Take over what the objectives of earlier stages learned. Called after `prepare`."""

    def loss(self, batch: Batch) -> Terms:
        """The loss of one batch, as named scalars whose sum is minimised.

        By convention, each is summed over features and averaged over the batch.
        """
        raise NotImplementedError

    @property
    def elements(self) -> int:
        """How many values the loss is summed over in a row; `joint` divides by this."""
        return math.prod(self.span.blocks.in_shape)

    def predict(self, x: Tensor) -> Tensor:
        """With `owns_head`, the outputs on which the supervised loss is taken."""
        raise NotImplementedError

    @property
    def replayable(self) -> bool:
        """Whether a step can be a CUDA graph: it reads no value back, and ignores `progress`."""
        return True

    @property
    def refreshes(self) -> int:
        """How often `refresh` is called in a stage, at even intervals."""
        return 0

    def refresh(self) -> None:
        """Update buffers in place between steps, in evaluation mode and without gradients."""

    def constrain(self) -> None:
        """Project the parameters after each step."""

    def finish(self, head: nn.Linear | None) -> None:
        """Fold what was learned into the blocks or, in `joint`, into the network's head."""

    def evaluate(self, rows: Rows) -> dict[str, float]:
        """Scores on held-out rows, in evaluation mode and full precision."""
        return {}

    def reconstruct(self, x: Tensor) -> Tensor:
        """The expected input, given x."""
        raise UserError("this model has no decoder; train a family that reconstructs")

    @property
    def finds_outliers(self) -> bool:
        """Whether `surprise` is higher for unusual rows."""
        return False

    def surprise(self, x: Tensor) -> Tensor:
        """Each input's share in a row's outlier score."""
        return (self.reconstruct(x) - x).square()

    def corrupted(self, x: Tensor) -> Tensor | None:
        """The corrupted input that the encoder sees in training; None if it sees x itself."""
        return None

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        """What a report should show of this family, given a few hundred of the span's inputs."""
        return []

    @property
    def sees_images(self) -> bool:
        return self.span.kind == "image"

    def latent(self, x: Tensor) -> Tensor:
        """The latent variables of each row, for `embed`."""
        raise UserError("this model has no latent variables; choose a block by its number")

    def sample(self, count: int) -> Tensor:
        """The expected inputs for `count` draws from the prior."""
        raise UserError("this model is not generative; train a family that is")


def per_row(elements: Tensor) -> Tensor:
    """Sum over features, leaving one value for each row."""
    return elements.flatten(1).sum(1)


def batch_loss(elements: Tensor) -> Tensor:
    """Sum over features, average over the batch."""
    return elements.sum() / len(elements)
