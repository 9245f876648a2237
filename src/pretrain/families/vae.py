"""The variational autoencoder."""

import math
from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from pretrain.data.rows import Rows, chunk_values
from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Family, Span, Terms, batch_loss, per_row
from pretrain.families.common.likelihood import full_precision, gaussian_nll
from pretrain.families.exhibits import ACROSS, Exhibit, Pictures, Series
from pretrain.nets.noise import chance_like

# A latent unit is active if its mean varies this much over the rows (Burda et al. 2015).
ACTIVE_VARIANCE = 0.01


class VariationalAutoencoder(Autoencoder):
    """−E_q[log p(x|z)] + kl_weight · KL(q(z|x) ‖ N(0, I)) (Kingma and Welling 2014).

    The span's blocks are the hidden layers; μ and log σ² are heads on top of them. A Gaussian
    decoder learns one variance per input (per channel on maps), above `min_variance`.
    """

    class Settings(Autoencoder.Settings):
        latent: PositiveInt
        samples: PositiveInt
        kl_weight: NonNegativeFloat
        min_variance: PositiveFloat
        importance_samples: PositiveInt
        binarise: bool = False

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        if settings.binarise and span.start == 0 and self.settings.likelihood != "bernoulli":
            raise UserError("family.binarise needs pixels in [0, 1] and a Bernoulli likelihood")
        hidden = math.prod(span.blocks.out_shape)
        self.heads = nn.Linear(hidden, 2 * settings.latent)
        self.expand = nn.Linear(settings.latent, hidden)
        if self.settings.likelihood == "gaussian":
            self.spread = nn.Parameter(torch.zeros_like(self.decoder.mirrors[0].bias))

    def inherit(self, earlier: Sequence[Family]) -> None:
        super().inherit(earlier)
        for family in earlier:
            if (
                isinstance(family, VariationalAutoencoder)
                and family.span.blocks.blocks == self.span.blocks.blocks
            ):
                self.load_state_dict(family.state_dict())

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """μ and log σ² of q(z|x)."""
        mean, log_variance = full_precision(self.heads(self.span.blocks(x).flatten(1))).chunk(2, 1)
        return mean, log_variance

    def decode(self, z: Tensor) -> Tensor:
        top = self.span.blocks.blocks[-1]
        code = top.activation.apply(self.expand(z))
        # Laid out channels-last, as convolutions want it.
        return self.decoder(code.view(-1, *top.out_shape[1:], top.out_shape[0]).movedim(-1, 1))

    def autoencode(self, x: Tensor) -> Tensor:
        return self.decode(self.latent(x))

    def latent(self, x: Tensor) -> Tensor:
        return self.posterior(x)[0]

    def sample(self, count: int) -> Tensor:
        z = torch.randn(count, self.settings.latent).to(self.expand.weight)
        return self.likelihood.expected(self.decode(z))

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        spreads, units = self.latent(x).var(0, correction=0).sort(descending=True)
        caption = f"A unit is active if its mean varies by more than {ACTIVE_VARIANCE}."
        shown: list[Exhibit] = [
            Series("Use of the latent units", caption, spreads, "Latent unit", "Variance of μ")
        ]
        if not self.sees_images:
            return shown
        samples = [("", row) for row in self.sample(3 * ACROSS).split(ACROSS)]
        shown.append(Pictures("Samples", "Decoded draws from the prior.", samples))
        if len(units) > 1:
            quantiles = torch.special.ndtri(torch.linspace(0.05, 0.95, ACROSS))
            z = x.new_zeros(ACROSS**2, len(units))
            z[:, units[:2]] = torch.cartesian_prod(quantiles, quantiles).to(z)
            grid = [("", row) for row in self.likelihood.expected(self.decode(z)).split(ACROSS)]
            caption = "The two most active units, each from the prior's 5th to 95th percentile."
            shown.append(Pictures("Latent grid", caption, grid))
        return shown

    def negative_log_likelihood(self, x: Tensor, z: Tensor) -> Tensor:
        """−log p(x|z) as (samples, rows), for z of shape (samples, rows, latent)."""
        targets = x.expand(len(z), *x.shape).flatten(0, 1)
        errors = self.likelihood.errors(self.decode(z.flatten(0, 1)), targets)
        if self.settings.likelihood == "gaussian":
            errors = self.likelihood.nll(
                errors, (self.spread.exp() + self.settings.min_variance).log()
            )
        return per_row(errors).view(len(z), len(x))

    def observed(self, x: Tensor) -> Tensor:
        """With `binarise`, each pixel is drawn afresh from its grey level."""
        if self.settings.binarise and self.span.start == 0:
            return chance_like(x, x)
        return x

    def loss(self, batch: Batch) -> Terms:
        x = self.observed(batch.x)
        mean, log_variance = self.posterior(x)
        z = draw(mean, log_variance, self.settings.samples)
        return {
            "reconstruction": self.negative_log_likelihood(x, z).mean(),
            "kl": self.settings.kl_weight * batch_loss(prior_divergence(mean, log_variance)),
        }

    def scores(self, x: Tensor) -> dict[str, Tensor]:
        """Adds the ELBO and the importance-sampled log p(x), both in nats."""
        x = self.observed(x)
        mean, log_variance = self.posterior(x)
        samples = self.settings.importance_samples
        z = draw(mean, log_variance, samples)
        at_once = max(1, chunk_values(x.device) // x.numel())
        fit = -torch.cat([self.negative_log_likelihood(x, part) for part in z.split(at_once)])
        log_prior = -gaussian_nll(z.square(), torch.zeros_like(log_variance)).sum(2)
        log_posterior = -gaussian_nll((z - mean).square(), log_variance).sum(2)
        return super().scores(x) | {
            "elbo": fit.mean(0) - per_row(prior_divergence(mean, log_variance)),
            "log_likelihood": (fit + log_prior - log_posterior).logsumexp(0) - math.log(samples),
        }

    def evaluate(self, rows: Rows) -> dict[str, float]:
        means = rows.map(self.latent).tensor()
        active = int((means.var(0, correction=0) > ACTIVE_VARIANCE).sum())
        if not active and len(means) >= 5:
            self.notes.append(
                "the latent code collapsed: no unit depends on the input; lower family.kl_weight"
            )
        return super().evaluate(rows) | {"active_units": active}


def draw(mean: Tensor, log_variance: Tensor, samples: int) -> Tensor:
    return mean + (0.5 * log_variance).exp() * torch.randn_like(mean.expand(samples, -1, -1))


def prior_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    return 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance)
