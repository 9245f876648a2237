"""How a decoder's output is scored against its target, element by element."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.errors import UserError
from pretrain.nets.activations import Bounds

Likelihood = Literal["auto", "bernoulli", "gaussian"]


def choose_likelihood(asked: Likelihood, bounds: Bounds) -> Likelihood:
    low, high = bounds
    probabilities = low >= 0 and high <= 1
    if asked == "bernoulli" and not probabilities:
        raise UserError(
            f"family.likelihood=bernoulli needs inputs in [0, 1], and these lie in "
            f"[{low:.3g}, {high:.3g}]; use family.likelihood=auto"
        )
    return asked if asked != "auto" else "bernoulli" if probabilities else "gaussian"


def full_precision(x: Tensor) -> Tensor:
    """Losses are never taken in bf16."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def reconstruction_error(likelihood: Likelihood, output: Tensor, x: Tensor) -> Tensor:
    """Cross-entropy of logits, or squared error of means."""
    output, x = full_precision(output), full_precision(x)
    if likelihood == "bernoulli":
        return F.binary_cross_entropy_with_logits(output, x, reduction="none")
    return F.mse_loss(output, x, reduction="none")


def gaussian_nll(squared_error: Tensor, log_variance: Tensor) -> Tensor:
    return 0.5 * (math.log(2 * math.pi) + log_variance + squared_error * (-log_variance).exp())


def expected_input(likelihood: Likelihood, output: Tensor) -> Tensor:
    return output.sigmoid() if likelihood == "bernoulli" else output


def output_for(likelihood: Likelihood, mean: Tensor) -> Tensor:
    """The inverse of `expected_input`, kept finite for inputs that never vary."""
    return mean.logit(eps=0.01) if likelihood == "bernoulli" else mean
