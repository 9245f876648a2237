"""The stacked what-where autoencoder."""

from functools import partial
from typing import Literal

from pydantic import NonNegativeFloat
from torch import Tensor

from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Span, Terms, batch_loss
from pretrain.families.common.likelihood import full_precision
from pretrain.families.exhibits import ACROSS, Exhibit, Pictures
from pretrain.nets.pooling import Pooling, hard_pool, soft_pool


class WhatWhereAutoencoder(Autoencoder):
    """rec_weight · ‖x − x̃‖² + mid_weight · Σₘ ‖xₘ − x̃ₘ‖² (Zhao et al. 2015).

    xₘ is the code of a lower block and x̃ₘ the decoder's map of the same shape; the `joint` stage
    adds the supervised term. Unlike the paper, xₘ is a fixed target, so the encoder cannot lower
    its term by shrinking its features. Dense blocks have no switches.
    """

    class Settings(Autoencoder.Settings):
        pooling: Literal["hard", "soft"]
        beta: NonNegativeFloat
        unpool: bool
        rec_weight: NonNegativeFloat
        mid_weight: NonNegativeFloat

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        soft = partial(soft_pool, beta=settings.beta)
        self.pooling: Pooling = hard_pool if settings.pooling == "hard" else soft

    def trace(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each block's code, and the reconstruction of each block's input."""
        codes, unpools = self.span.blocks.what_where(x, self.pooling)
        return codes, self.decoder.trace(codes[-1], unpools if self.settings.unpool else ())

    def autoencode(self, x: Tensor) -> Tensor:
        return self.trace(x)[1][0]

    @property
    def finds_outliers(self) -> bool:
        # The switches alone carry much of any image, typical or not.
        return not (self.settings.unpool and self.span.blocks.blocks[0].keeps_maps)

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        codes, unpools = self.span.blocks.what_where(x[:ACROSS], self.pooling)
        if not (self.span.kind in ("image", "signal") and any(unpools)):
            return []
        rows = [
            (name, self.likelihood.expected(self.decoder(codes[-1], ways)))
            for name, ways in (("Unpooled", unpools), ("Upsampled", []))
        ]
        trained = "with" if self.settings.unpool else "without"
        caption = f"One code, decoded with and without the switches. It trained {trained} them."
        return [Pictures("What and where", caption, [("Input", x[:ACROSS]), *rows])]

    def loss(self, batch: Batch) -> Terms:
        codes, maps = self.trace(batch.x)
        terms = {
            "l2rec": self.settings.rec_weight * batch_loss(self.likelihood.errors(maps[0], batch.x))
        }
        middle = [
            batch_loss((full_precision(rebuilt) - code.detach()).square())
            for code, rebuilt in zip(codes[:-1], maps[1:], strict=True)
        ]
        if middle:
            terms["l2m"] = self.settings.mid_weight * sum(middle)
        return terms
