import copy

import numpy as np
import pytest
import torch
from helpers import BRIEF, dataset, family, rows, run, total, untrained

from pretrain.errors import UserError
from pretrain.nets.blocks import BlockSpec
from pretrain.nets.stack import Stack
from pretrain.nets.transformer import Transformer
from pretrain.seeding import seeded
from pretrain.training import hardware

SHAPES = [(3, 6, 4), (1, 7, 5), (2, 9)]
SMALL = ["family=mae", "net.widths=[32,32]", "net.pool=4", "family.decoder_width=16"]


def vit(shape, x=None):
    first = Transformer(BlockSpec(shape, 8, "gelu", pool=2))
    second = Transformer(BlockSpec(first.out_shape, 8, "gelu", pool=1, index=1))
    stack = Stack([first, second]).double()
    if x is not None:
        stack.prepare(rows(x))
    return stack


@pytest.mark.parametrize("shape", SHAPES)
def test_cutting_standardises_and_joining_undoes_it(shape):
    x = 3 * torch.randn(50, *shape).double() + 7
    block = vit(shape, x).blocks[0]
    torch.testing.assert_close(block.join(block.cut(x)), x)
    assert block.cut(x).square().sum() / x.numel() == pytest.approx(1, abs=0.01)


def test_a_block_is_the_transformer_of_the_paper():
    x, block = torch.randn(1, 3, 4, 6).double(), vit((3, 4, 6)).blocks[0]
    w = {name: value.numpy() for name, value in block.state_dict().items()}

    def linear(name, h):
        return h @ w[f"{name}weight"].T + w[f"{name}bias"]

    def norm(h):
        return (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)

    patches = [x[0, :, i : i + 2, j : j + 2].numpy().ravel() for i in (0, 2) for j in (0, 2, 4)]
    h = linear("embedding.", np.array(patches)) + block.positions.numpy()
    q, k, v = np.split(linear("layer.self_attn.in_proj_", norm(h)), 3, 1)
    scores = np.exp(q @ k.T / np.sqrt(8))
    h += linear("layer.self_attn.out_proj.", scores / scores.sum(1, keepdims=True) @ v)
    hidden = torch.nn.functional.gelu(torch.tensor(linear("layer.linear1.", norm(h))))
    h += linear("layer.linear2.", hidden.numpy())
    np.testing.assert_allclose(block(x).detach()[0].flatten(1).T, h)
    np.testing.assert_allclose(block.read(block(x)).detach()[0], norm(h).mean(0), atol=1e-12)
    assert len(block.positions.unique(dim=0)) == 6


@pytest.mark.parametrize("shape", SHAPES)
def test_predictions_do_not_change_with_the_dropped_patches(shape):
    x, other = torch.randn(2, 5, *shape).double()
    mae = family("mae", vit(shape), masked=0.6)
    visible, first = mae.draw_visible(x), mae.blocks[0]
    mixed = first.join(torch.lerp(first.cut(x), first.cut(other), mae.dropped(visible)))
    assert (mixed != x).double().mean() > 0.4
    torch.testing.assert_close(mae.predict_patches(mixed, visible), mae.predict_patches(x, visible))
    assert not torch.allclose(mae.encode(other, visible), mae.encode(x, visible))


def test_with_nothing_dropped_the_encoder_is_the_stack_in_any_order():
    x, mae = torch.randn(4, 3, 6, 4).double(), family("mae", vit((3, 6, 4)))
    order = torch.randperm(6)
    code = mae.span.blocks(x).flatten(2).transpose(1, 2)
    torch.testing.assert_close(mae.encode(x, order.expand(4, -1)), code[:, order])


@pytest.mark.parametrize("normalise", [False, True])
def test_the_loss_is_over_the_dropped_patches_alone(normalise):
    x, mae = torch.randn(3, 2, 8).double(), family("mae", vit((2, 8)), normalise=normalise)
    with seeded(1):
        visible = mae.draw_visible(x)
    predicted, expected = mae.predict_patches(x, visible).detach().numpy(), 0
    assert visible.shape == (3, 1)
    for row in range(3):
        for patch in set(range(4)) - set(visible[row].tolist()):
            target = x[row, :, 2 * patch : 2 * patch + 2].numpy().ravel()
            if normalise:
                target = (target - target.mean()) / np.sqrt(target.var() + 0.01)
            expected += np.square(predicted[row, patch] - target).sum() / 3
    with seeded(1):
        assert total(mae, x).item() == pytest.approx(expected)


def test_a_step_agrees_in_bf16_and_reads_nothing_back():
    x, mae = torch.randn(8, 3, 6, 4), family("mae", vit((3, 6, 4)))
    mae.float().span.blocks.float()
    losses = []
    for precision in ("fp32", "bf16"):
        with seeded(0), hardware.autocast(precision, x.device):
            losses.append(total(mae.train(), x).item())
            with torch.no_grad():
                assert mae.span.blocks.eval().features(x).shape == (8, 8)
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    mae = copy.deepcopy(mae).to("meta")
    mae.span.blocks.to("meta")
    total(mae, x.to("meta")).backward()


def test_it_learns_to_fill_in_signals_and_then_classifies_them(tmp_path):
    classes = torch.arange(400) % 2
    x = torch.randn(400, 1) + (classes[:, None] - 0.5) * torch.linspace(-3, 3, 32)
    settings = ("family.normalise=false", "unrolled.epochs=20", "unrolled.batch_size=32")
    settings += ("unrolled.lr=1e-2", "finetune.epochs=20", "labels=30", "hints=none")
    result = run(dataset(x[:, None], classes, 2), tmp_path / "a", *SMALL, *BRIEF, *settings).result
    # Predicting the mean would cost 1 for each of the 24 dropped values.
    assert result["stages"][0]["held_out"]["masked_error"] < 12
    assert result["test"]["error"] < 10


@pytest.mark.parametrize(
    "setting",
    ["net=conv", "net.dense=[8]", "net.widths=[8,16]", "net.pool=8", "stages=[layerwise,finetune]"],
)
def test_what_cannot_be_masked_is_refused(setting, digits):
    with pytest.raises(UserError, match="; use "):
        untrained(digits, "family=mae", setting)


@pytest.mark.parametrize("name", ["dae", "embedding"])
def test_other_families_train_a_transformer(name, digits, tmp_path):
    settings = (f"family={name}", "net=vit", "net.widths=[32,32]", "net.pool=4", "labels=200")
    result = run(digits, tmp_path / "a", *settings, *BRIEF, "finetune.epochs=8").result
    assert result["test"]["error"] < 60
