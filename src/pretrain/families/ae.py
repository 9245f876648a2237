"""The plain autoencoder, on which the other reconstructing families build."""

from collections.abc import Sequence

from torch import Tensor

from pretrain.config.schema import Auto
from pretrain.data.rows import Rows
from pretrain.families.base import Batch, Family, Span, Terms, batch_loss, per_row
from pretrain.families.common.likelihood import LikelihoodName, choose_likelihood
from pretrain.nets.blocks import STATISTICS_ROWS
from pretrain.nets.decoder import Decoder


class Autoencoder(Family):
    """L(x, g(f(x))): squared error under an affine g, cross-entropy under a sigmoid one.

    Bengio et al. 2007. Tied, g uses the transposes of f's weights, with biases of its own.
    """

    class Settings(Family.Settings):
        tied: bool | Auto = False
        likelihood: LikelihoodName = "auto"

    def __init__(self, span: Span, settings: Settings, decoder_kernel: int | None = None) -> None:
        likelihood = choose_likelihood(
            settings.likelihood, span.bounds, span.blocks.in_shape[0], span.category_sizes
        )
        tied = is_tied(settings, span)
        super().__init__(span, settings.but(likelihood=likelihood.name, tied=tied))
        self.likelihood = likelihood
        self.decoder = Decoder(span.blocks, tied, decoder_kernel)

    def prepare(self, rows: Rows) -> None:
        mean = rows.spaced(STATISTICS_ROWS).mean(lambda x: {"x": x})["x"]
        self.decoder.mirrors[0].start_at(self.likelihood.output_for(mean))

    def inherit(self, earlier: Sequence[Family]) -> None:
        for family in earlier:
            if isinstance(family, Autoencoder):
                self.decoder.adopt(family.decoder, logits=family.likelihood.name == "bernoulli")

    def autoencode(self, x: Tensor) -> Tensor:
        """The decoder's output, as means or logits."""
        return self.decoder(self.span.blocks(x))

    def loss(self, batch: Batch) -> Terms:
        return {
            "reconstruction": batch_loss(self.likelihood.errors(self.autoencode(batch.x), batch.x))
        }

    def reconstruct(self, x: Tensor) -> Tensor:
        return self.likelihood.expected(self.autoencode(x))

    @property
    def finds_outliers(self) -> bool:
        return True

    def scores(self, x: Tensor) -> dict[str, Tensor]:
        """Measures of each row, which `evaluate` averages."""
        return {"squared_error": per_row((self.reconstruct(x) - x).square())}

    def evaluate(self, rows: Rows) -> dict[str, float]:
        return {name: mean.item() for name, mean in rows.mean(self.scores).items()}


def is_tied(settings: Autoencoder.Settings, span: Span) -> bool:
    """`auto` ties the decoder of a wide block, whose atoms must both detect and rebuild a patch."""
    return span.kind == "patches" if settings.tied == "auto" else settings.tied
