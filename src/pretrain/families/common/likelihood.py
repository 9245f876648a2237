"""How a decoder's output is scored against its target, element by element."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.errors import UserError
from pretrain.nets.activations import Bounds
from pretrain.nets.fast_cpu import softplus
from pretrain.nets.noise import chance_like

LikelihoodName = Literal["auto", "bernoulli", "gaussian"]
# Keeps the logit of an input that never varies finite.
MIN_RATE = 0.01


def full_precision(x: Tensor) -> Tensor:
    """x in at least fp32, since a loss is never taken in bf16."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


@contextmanager
def exact() -> Iterator[None]:
    """Keep matrix products out of bf16, where an iteration or a small difference needs them."""
    with torch.autocast("cuda" if torch.is_autocast_enabled("cuda") else "cpu", enabled=False):
        yield


def gaussian_nll(squared_error: Tensor, log_variance: Tensor) -> Tensor:
    return 0.5 * (math.log(2 * math.pi) + log_variance + squared_error * (-log_variance).exp())


class Likelihood(nn.Module):
    """Gaussian unless overridden: the output is a mean, and its error the squared difference."""

    name = "gaussian"

    def errors(self, output: Tensor, x: Tensor) -> Tensor:
        return F.mse_loss(full_precision(output), full_precision(x), reduction="none")

    def nll(self, errors: Tensor, log_variance: Tensor) -> Tensor:
        """Squared errors as negative log-likelihoods; cross-entropies already are."""
        return gaussian_nll(errors, log_variance)

    def expected(self, output: Tensor) -> Tensor:
        return output

    def output_for(self, mean: Tensor) -> Tensor:
        """The inverse of `expected`."""
        return mean

    def energy(self, x: Tensor) -> Tensor:
        """What −log p(x) has besides −output·x, for each row and apart from a constant."""
        return x.square().sum(1) / 2

    def draw(self, output: Tensor) -> Tensor:
        return output + torch.randn_like(output)


class Bernoulli(Likelihood):
    """The output is a logit, and its error the cross-entropy."""

    name = "bernoulli"

    def errors(self, output: Tensor, x: Tensor) -> Tensor:
        logits = full_precision(output)
        return torch.addcmul(softplus(logits), logits, x, value=-1)

    def expected(self, output: Tensor) -> Tensor:
        return output.sigmoid()

    def output_for(self, mean: Tensor) -> Tensor:
        return mean.logit(eps=MIN_RATE)

    def energy(self, x: Tensor) -> Tensor:
        return x.new_zeros(())

    def draw(self, output: Tensor) -> Tensor:
        return chance_like(output.sigmoid(), output)


class Mixed(Likelihood):
    """Gaussian numbers, then a softmax per one-hot column. A gap, all zeros, costs nothing."""

    column: Tensor
    is_number: Tensor

    def __init__(self, inputs: int, category_sizes: Sequence[int]) -> None:
        super().__init__()
        numbers = inputs - sum(category_sizes)
        sizes = [1] * numbers + list(category_sizes)
        self.columns = len(sizes)
        # For each input, the column that it belongs to.
        column = [k for k, size in enumerate(sizes) for _ in range(size)]
        self.register_buffer("column", torch.tensor(column), persistent=False)
        is_number = torch.tensor([k < numbers for k in column])
        self.register_buffer("is_number", is_number, persistent=False)

    def _below_peak(self, output: Tensor) -> Tensor:
        """Each output less the largest of its column."""
        column, empty = self.column.expand_as(output), output.new_zeros(len(output), self.columns)
        peaks = empty.scatter_reduce(1, column, output.detach(), "amax", include_self=False)
        return output - peaks.gather(1, column)

    def log_softmax(self, output: Tensor) -> Tensor:
        shifted, column = self._below_peak(output), self.column.expand_as(output)
        # On a CPU, scatter and gather take half the time of index_add and indexing.
        sums = shifted.new_zeros(len(output), self.columns).scatter_add_(1, column, shifted.exp())
        return shifted - sums.log().gather(1, column)

    def errors(self, output: Tensor, x: Tensor) -> Tensor:
        cross_entropy = -x * self.log_softmax(full_precision(output))
        return torch.where(self.is_number, super().errors(output, x), cross_entropy)

    def nll(self, errors: Tensor, log_variance: Tensor) -> Tensor:
        return torch.where(self.is_number, super().nll(errors, log_variance), errors)

    def expected(self, output: Tensor) -> Tensor:
        return torch.where(self.is_number, output, self.log_softmax(output).exp())

    def output_for(self, mean: Tensor) -> Tensor:
        return torch.where(self.is_number, mean, mean.clamp_min(MIN_RATE**2).log())

    def energy(self, x: Tensor) -> Tensor:
        return super().energy(x * self.is_number)

    def draw(self, output: Tensor) -> Tensor:
        # The largest logit under Gumbel noise is a draw from the softmax.
        winners = self._below_peak(output - torch.empty_like(output).exponential_().log()) == 0
        return torch.where(self.is_number, super().draw(output), winners)


def choose_likelihood(
    asked: LikelihoodName, bounds: Bounds, inputs: int, category_sizes: Sequence[int]
) -> Likelihood:
    low, high = bounds
    probabilities = low >= 0 and high <= 1
    if asked == "bernoulli" and not probabilities:
        raise UserError(
            f"family.likelihood=bernoulli needs inputs in [0, 1], and these lie in "
            f"[{low:.3g}, {high:.3g}]; use family.likelihood=auto"
        )
    if category_sizes:
        return Mixed(inputs, category_sizes)
    return Bernoulli() if probabilities and asked != "gaussian" else Likelihood()
