"""Principal components: the linear autoencoder, in closed form."""

import torch
from torch import Tensor

from pretrain.data.rows import Rows
from pretrain.families.base import Family, Span
from pretrain.families.exhibits import Exhibit, Series
from pretrain.families.one_block import OneBlock
from pretrain.nets.whitening import Spectrum, spectrum

# Above this, the full covariance matrix costs too much.
MAX_EXACT_INPUTS = 4096
# Directions with less than this share of the largest variance are rounding error.
RANK_TOLERANCE = 1e-9


class PrincipalComponents(OneBlock):
    """h = W(x − μ), where the rows of W are the leading eigenvectors of the covariance.

    Before a non-linear activation, W is scaled as a whole to give a mean variance of 1.
    """

    class Settings(Family.Settings):
        center: bool = True
        whiten: bool = False

    closed_form = True
    components: Tensor
    variances: Tensor
    mean: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        inputs = self.weight.shape[1]
        count = min(inputs, self.signed_units)
        self.register_buffer("components", torch.zeros(count, inputs))
        self.register_buffer("variances", torch.zeros(count))
        self.register_buffer("mean", torch.zeros(inputs))

    def find_components(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """Fill the buffers. Return the mean, variances and components, less rounding error."""
        count = len(self.components)
        vectors = self.all_vectors(rows, least=2 * count)
        mean, variances, components = decompose(vectors, count, self.settings.center)
        rank = int((variances > RANK_TOLERANCE * variances[0]).sum())
        self.mean.copy_(mean)
        self.variances[:rank] = variances[:rank]
        self.components[:rank] = components[:rank]
        return mean, variances[:rank], components[:rank]

    def prepare(self, rows: Rows) -> None:
        mean, variances, weight = self.find_components(rows)
        if self.settings.whiten:
            weight = weight / variances.sqrt()[:, None]
        elif self.block.spec.activation != "linear":
            weight = weight / variances.mean().sqrt()
        self.fill_block(weight, mean)

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        variances = self.variances[self.variances > 0]
        caption = "The variance of the block's input along each principal component that was kept."
        return [Series("Spectrum", caption, variances, "Component", "Variance")]

    def rebuild(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.components.T @ self.components + self.mean

    @property
    def finds_outliers(self) -> bool:
        # With every component, nothing is left over to score.
        truncated = bool(self.variances.all()) and len(self.variances) < len(self.mean)
        return self.whole_rows and truncated


def decompose(x: Tensor, count: int, center: bool = True) -> Spectrum:
    """In float64: the mean (0 if not centred), the `count` largest variances, and their axes."""
    if x.shape[1] <= MAX_EXACT_INPUTS:
        mean, variances, axes = spectrum((part.double() for part in x.split(4096)), center)
    else:
        mean = (x.mean(0) if center else x.new_zeros(x.shape[1])).double()
        rank = min(count + 20, *x.shape)
        _, singular, directions = torch.svd_lowrank(x.double() - mean, rank, niter=4)
        variances, axes = singular.square() / len(x), directions.T
    return Spectrum(mean, variances[:count], axes[:count])
