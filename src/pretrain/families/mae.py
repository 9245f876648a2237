"""The masked autoencoder."""

import math
from typing import Any, cast

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.schema import OpenFraction
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.base import Batch, Family, Span, Terms, batch_loss
from pretrain.families.common.likelihood import full_precision
from pretrain.nets.transformer import EncoderLayer, Transformer, sinusoids
from pretrain.seeding import stream

# Added to a patch's variance, so that a flat patch is not blown up into noise.
VARIANCE_FLOOR = 0.01


class MaskedAutoencoder(Family):
    """The squared error of the patches that the encoder did not see (He et al. 2022).

    The share `masked` of each row's patches is dropped at random, and only the rest are encoded.
    A small transformer, given a mask token in each gap, predicts the dropped ones. With `normalise`
    it predicts each patch's pattern: the patch less its mean, over its standard deviation.
    """

    class Settings(Family.Settings):
        masked: OpenFraction
        normalise: bool
        decoder_width: PositiveInt
        decoder_depth: PositiveInt

    positions: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        if not all(isinstance(block, Transformer) for block in span.blocks):
            raise UserError("only a transformer can leave out patches; use net=vit 'net.dense=[]'")
        if [block.embeds for block in self.blocks] != [True] + [False] * (len(self.blocks) - 1):
            raise UserError(
                "masking needs the whole stack, at one width and with one size of patch; "
                "use 'stages=[unrolled,finetune]', equal net.widths and one net.pool"
            )
        first, width = self.blocks[0], settings.decoder_width
        self.token_count = math.prod(first.out_shape[1:])
        if self.token_count < 2:
            raise UserError("one patch covers the whole row; use a smaller net.pool")
        visible = round((1 - settings.masked) * self.token_count)
        self.visible_count = min(max(1, visible), self.token_count - 1)
        self.bridge = nn.Sequential(
            nn.LayerNorm(first.spec.width), nn.Linear(first.spec.width, width)
        )
        self.mask_token = nn.Parameter(torch.zeros(width))
        self.register_buffer("positions", sinusoids(first.out_shape[1:], width), persistent=False)
        self.decoder = nn.Sequential(
            *(EncoderLayer(width, first.spec.activation) for _ in range(settings.decoder_depth)),
            nn.LayerNorm(width),
            nn.Linear(width, first.embedding.in_features),
        )

    @property
    def blocks(self) -> tuple[Transformer, ...]:
        return cast(tuple[Transformer, ...], self.span.blocks.blocks)

    def draw_visible(self, x: Tensor) -> Tensor:
        """The positions of the patches that stay: equally many in each row, for a fixed shape."""
        draws = torch.rand(len(x), self.token_count, device=x.device)
        return draws.topk(self.visible_count, sorted=False).indices

    def encode(self, x: Tensor, visible: Tensor) -> Tensor:
        """The top block's token for each visible patch."""
        tokens = self.blocks[0].tokens(x).take_along_dim(visible[..., None], 1)
        for block in self.blocks:
            tokens = block.layer(tokens)
        return tokens

    def predict_patches(self, x: Tensor, visible: Tensor) -> Tensor:
        known = full_precision(self.bridge(self.encode(x, visible)))
        gaps = self.mask_token.expand(len(x), self.token_count, -1)
        tokens = gaps.scatter(1, visible[..., None].expand_as(known), known)
        return full_precision(self.decoder(tokens + self.positions))

    def statistics(self, patches: Tensor) -> tuple[Any, Any]:
        """The offset and scale that are taken out of each target."""
        if not self.settings.normalise:
            return 0, 1
        mean = patches.mean(2, keepdim=True)
        return mean, ((patches - mean).square().mean(2, keepdim=True) + VARIANCE_FLOOR).sqrt()

    def dropped(self, visible: Tensor) -> Tensor:
        """(rows, tokens, 1): 1 for each patch that is not visible, and otherwise 0."""
        ones = self.positions.new_ones(len(visible), self.token_count)
        return ones.scatter(1, visible, 0)[..., None]

    def errors(self, x: Tensor, visible: Tensor) -> Tensor:
        patches = self.blocks[0].cut(x)
        mean, spread = self.statistics(patches)
        target = (patches - mean) / spread
        errors = F.mse_loss(self.predict_patches(x, visible), target, reduction="none")
        return errors * self.dropped(visible)

    def loss(self, batch: Batch) -> Terms:
        return {"reconstruction": batch_loss(self.errors(batch.x, self.draw_visible(batch.x)))}

    def evaluate(self, rows: Rows) -> dict[str, float]:
        means = rows.mean(lambda x: {"errors": self.errors(x, self.draw_visible(x)).sum((1, 2))})
        return {"masked_error": means["errors"].item()}

    def fixed_visible(self, x: Tensor) -> Tensor:
        """One mask for every row, so that a row's reconstruction is always the same."""
        order = torch.randperm(self.token_count, generator=stream(0, "mask"))
        return order[: self.visible_count].to(x.device).expand(len(x), -1)

    def corrupted(self, x: Tensor) -> Tensor:
        first = self.blocks[0]
        return first.join(first.cut(x) * (1 - self.dropped(self.fixed_visible(x))))

    def reconstruct(self, x: Tensor) -> Tensor:
        """The visible patches as they are, and a prediction of the others.

        With `normalise`, a predicted pattern is given its true patch's mean and deviation.
        """
        patches, visible = self.blocks[0].cut(x), self.fixed_visible(x)
        mean, spread = self.statistics(patches)
        predicted = self.predict_patches(x, visible) * spread + mean
        return self.blocks[0].join(torch.lerp(patches, predicted, self.dropped(visible)))
