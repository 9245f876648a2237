import pytest
import torch
from helpers import conv, dense, family, rows, terms
from user_blocks import Gated

from pretrain.families.contractive import estimated_penalty
from pretrain.nets.blocks import BlockSpec
from pretrain.nets.stack import Stack
from pretrain.nets.transformer import PLAIN_TOKENS, Transformer


def jacobian_norm(block, x):
    return torch.stack([torch.func.jacrev(block)(row[None]).square().sum() for row in x]).mean()


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "gelu", "linear"])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        lambda **o: dense(6, 4, **o),
        lambda **o: conv((2, 5, 6), 3, **o),
        lambda **o: conv((2, 9), 3, dilation=2, **o),
    ],
)
def test_the_penalty_and_its_gradient_are_the_jacobians(activation, batch_norm, build):
    blocks = build(activation=activation, batch_norm=batch_norm)
    x = torch.randn(5, *blocks.in_shape).double()
    blocks(3 * x)
    block = blocks.eval().blocks[0]
    found = terms(family("contractive", blocks, weight=2), x)["contraction"]
    expected = 2 * jacobian_norm(block, x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v, block.linear.weight) for v in (found, expected))
    )


def test_another_blocks_penalty_is_right_on_average():
    block = Gated(BlockSpec((6,), 4, "tanh")).double()
    x = torch.randn(5, 6).double()
    found = terms(family("contractive", Stack([block]), weight=1), x.repeat(4000, 1))["contraction"]
    expected = jacobian_norm(block, x)
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0)
    gradients = [torch.autograd.grad(value, block.gate) for value in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=0.1, atol=0)


def test_the_penalty_counts_a_standardising_blocks_scale():
    blocks, x = dense(6, 4, activation="sigmoid", standardise=True), 9 * torch.randn(5, 6).double()
    blocks.prepare(rows(x))
    found = terms(family("contractive", blocks, weight=1), x)["contraction"]
    torch.testing.assert_close(found, jacobian_norm(blocks.blocks[0], x))


def test_over_a_stack_each_blocks_penalty_is_added():
    blocks, x = dense(6, 4, 3, activation="sigmoid"), torch.randn(5, 6).double()
    first, second = blocks
    expected = jacobian_norm(first, x) + jacobian_norm(second, first(x))
    torch.testing.assert_close(
        terms(family("contractive", blocks, weight=1), x)["contraction"], expected
    )


def test_the_penalty_of_attention_has_a_gradient_however_many_tokens_there_are():
    # With this many tokens a CPU would choose a fused kernel, as a GPU always would.
    block = Transformer(BlockSpec((1, PLAIN_TOKENS + 1), 4, pool=1))
    estimated_penalty(block, torch.randn(2, *block.in_shape))[1].backward()
    assert block.layer.self_attn.in_proj_weight.grad.any()
