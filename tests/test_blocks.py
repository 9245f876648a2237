"""The shipped blocks, each against a plain computation of what it should give."""

import numpy as np
import pytest
import torch
from helpers import configure, rows
from sklearn.feature_extraction.text import TfidfVectorizer
from torch.nn import functional as F

from pretrain.data.kinds.image import ImageInputs
from pretrain.data.kinds.text import TextInputs
from pretrain.families.base import Family
from pretrain.families.pca import PrincipalComponents
from pretrain.nets import wide, wide_signal
from pretrain.nets.activations import ACTIVATIONS
from pretrain.nets.decoder import Decoder
from pretrain.nets.stack import build_stack


def prepared(x, *overrides, vocabulary=0):
    stack = build_stack(configure(*overrides).net, x.shape[1:], 0, vocabulary).double().eval()
    torch.manual_seed(0)
    stack.prepare(rows(x))
    return stack


def smooth(*shape):
    """Random maps whose neighbouring values are correlated, as a picture's or a signal's are."""
    return torch.randn(shape).double().cumsum(-1)


@pytest.mark.parametrize(
    ("shape", "overrides"),
    [
        *(((9,), ("net=mlp", f"net.activation={name}")) for name in ACTIVATIONS),
        ((9,), ("family=kernel_pca", "family.landmarks=20")),
        ((3, 9, 8), ("net=resnet",)),
        ((2, 40), ("net=resnet",)),
        ((3, 9, 8), ("net=wide", "net.widths=[40,6]")),
        ((2, 40), ("net=wide", "net.widths=[5]")),
    ],
)
def test_a_prepared_stack_does_not_depend_on_the_offset_or_scale_of_the_data(shape, overrides):
    x = smooth(60, *shape)
    plain, moved = (prepared(z, *overrides).features(z) for z in (x, 300 * x - 1000))
    assert plain.std(0).mean() > 1e-3
    torch.testing.assert_close(moved, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("columns", "squared_length"), [(10, 10), (64, 64), (900, 64)])
def test_a_dense_block_sees_centred_rows_of_a_bounded_length(columns, squared_length):
    x = torch.randn(500, columns).double()
    x = 5 * x / x.std(0) + 7
    seen = prepared(x, "net=mlp").blocks[0].patches(x)
    assert seen.mean(0).abs().max() < 1e-9
    assert seen.square().sum(1).mean().item() == pytest.approx(squared_length)


def test_a_tied_decoder_is_the_adjoint_of_a_standardising_block():
    x = (9 * smooth(30, 6) + 4).requires_grad_()
    stack = prepared(x.detach(), "net=mlp", "net.widths=[4]", "net.activation=linear")
    code = torch.randn(30, 4).double()
    adjoint = torch.autograd.grad(stack(x), x, code)[0]
    for tied in (True, False):
        torch.testing.assert_close(Decoder(stack, tied).double()(code), adjoint)


def test_the_head_reads_the_top_block_or_all_of_them():
    x = smooth(8, 5)
    top, every = (
        prepared(x, "net=mlp", "net.widths=[4,3]", f"net.readout={name}") for name in ("top", "all")
    )
    assert torch.equal(top.features(x), top(x))
    assert torch.equal(every.features(x), torch.cat([top.blocks[0](x), top(x)], 1))
    assert (top.feature_counts, every.feature_counts) == ([3], [4, 3])


@pytest.mark.parametrize("net", ["conv", "resnet", "wide", "identity"])
@pytest.mark.parametrize("shape", [(3, 70, 65), (1, 8, 8), (2, 3, 5), (1, 1, 9), (3, 131), (1, 3)])
def test_the_default_layout_fits_any_size_and_states_its_shapes(net, shape):
    narrow = ["net.widths=[4]" if len(shape) == 2 else "net.widths=[4,4]"] if net == "wide" else []
    x = smooth(2, *shape)
    stack = prepared(x, f"net={net}", *narrow)
    assert stack(x).shape[1:] == stack.out_shape
    assert stack.features(x).shape == (2, stack.feature_count)
    assert stack.features(x).isfinite().all()


def test_a_wide_block_is_its_atoms_on_whitened_patches():
    x = smooth(200, 3, 9, 8)
    block = prepared(x, "net=wide", "net.widths=[7]", "net.kernel=3").blocks[0]
    scaled = (x - x.mean((0, 2, 3), keepdim=True)) / x.var((0, 2, 3), correction=0).mean().sqrt()
    patches = F.unfold(F.pad(scaled, [1] * 4, mode="reflect"), 3).mT.flatten(0, 1)
    contrast = (patches.var(1, correction=0, keepdim=True) + block.level.floor).sqrt()
    patches = (patches - patches.mean(1, keepdim=True)) / contrast
    whitened = (patches - block.patch_mean) @ block.whitener.T

    # Whitening leaves each principal variance v as v / (v + ridge), and no correlation.
    variances = torch.linalg.eigvalsh(patches.T.cov()).flip(0)
    shrunk = variances / (variances + block.level.ridge)
    torch.testing.assert_close(whitened.T.cov(), (shrunk / shrunk.mean()).diag(), atol=0.15, rtol=0)
    expected = whitened @ F.normalize(block.core.linear.weight).T
    found = block.responses(x).movedim(1, -1).flatten(0, 2)
    torch.testing.assert_close(found / found.std(), expected / expected.std())
    assert found.std().item() == pytest.approx(1, abs=0.05)


def test_a_wide_block_keeps_both_signs_of_each_atom():
    x = smooth(20, 1, 8, 8)
    block = prepared(x, "net=wide", "net.widths=[5]").blocks[0]
    positive, negative = block(x).chunk(2, 1)
    block.core.linear.weight.data.neg_()
    torch.testing.assert_close(block(x), torch.cat([negative, positive], 1))
    assert not torch.allclose(positive, negative)


@pytest.mark.parametrize("shape", [(3, 9, 8), (2, 40)])
def test_a_wide_block_gives_the_same_code_in_parts(shape, monkeypatch):
    x = smooth(20, *shape)
    block = prepared(x, "net=wide", "net.widths=[5]").blocks[0]
    whole = block(x)
    monkeypatch.setattr(wide, "RESPONSES_PER_VALUE", 0)
    torch.testing.assert_close(block(x), whole)


def test_a_wide_block_on_signals_summarises_each_dilation():
    x = smooth(40, 1, 60)
    block = prepared(x, "net=wide", "net.widths=[3]", "net.kernel=7").blocks[0]
    assert block.dilations == [1, 2, 4]
    code = block(x)[0].view(3, wide_signal.SUMMARIES, 3).detach().numpy()
    for k, dilation in enumerate(block.dilations):
        span = dilation // 2 * 2 + 1
        padded = np.pad(x[0, 0].numpy(), 3 * dilation + span // 2, mode="edge")
        signal = np.convolve(padded, np.ones(span) / span, "valid")
        windows = np.stack([signal[t : t + 7 * dilation : dilation] for t in range(60)])
        windows -= windows.mean(1, keepdims=True)
        z = windows @ (block.atoms @ block.whiteners[k]).detach().numpy().T
        extremes = [np.arcsinh(z.max(0)), np.arcsinh(z.min(0)), np.log(abs(z).mean(0) + 1e-3)]
        np.testing.assert_allclose(code[k, :3], extremes, atol=1e-9)
        shares = [(z > level).mean(0) for level in wide_signal.SIGNED_LEVELS]
        shares += [(abs(z) > level).mean(0) for level in wide_signal.SIZE_LEVELS]
        np.testing.assert_allclose(code[k, 3:], shares, atol=0.06)


def test_a_bag_of_words_is_scikit_learns_tf_idf_of_words_and_pairs():
    tokens = torch.tensor([[2, 3, 4, 2, 3], [3, 4, 0, 0, 0], [9, 0, 0, 0, 0], [4, 3, 2, 9, 0]])
    block = prepared(tokens, "net=words", vocabulary=500).blocks[0]
    sentences = [" ".join(f"w{token}" for token in row if token) for row in tokens.tolist()]
    expected = TfidfVectorizer(ngram_range=(1, 2), binary=True).fit_transform(sentences).toarray()
    found = block.tf_idf(tokens).numpy()
    # The columns have another order, which inner products do not see.
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-6)
    assert torch.equal(block(F.pad(tokens, (0, 3))), block(tokens))
    torch.testing.assert_close(block(tokens), block.core(block.tf_idf(tokens)))


@pytest.mark.parametrize(
    ("family", "channels", "overrides", "block"),
    [
        (Family, 3, [], "resnet"),
        (Family, 1, [], "conv"),
        (Family, 3, ["net.widths=[8,8]"], "conv"),
        (Family, 3, ["net.kernel=5"], "conv"),
        (Family, 3, ["net.pool=2"], "conv"),
        (PrincipalComponents, 3, [], "conv"),
    ],
)
def test_photographs_get_a_resnet_unless_plain_blocks_are_meant(family, channels, overrides, block):
    inputs = ImageInputs(shape=(channels, 32, 32), scale=1, bounds=(0, 1))
    net = family.default_net(configure(*overrides).net, inputs)
    assert net.block == block
    assert "auto" not in net.model_dump().values()


@pytest.mark.parametrize(
    ("channels", "colour", "clean"), [(3, 0.25, 0.1), (1, 0, 0.3), (5, 0, 0.3)]
)
def test_only_rgb_photographs_are_recoloured_by_default(channels, colour, clean):
    inputs = ImageInputs(shape=(channels, 32, 32), scale=1, bounds=(0, 1))
    hints = inputs.resolve_hints(configure().hints, flips=False)
    assert (hints.colour, hints.clean) == (colour, clean)
    assert inputs.resolve_hints(configure("hints.colour=0").hints, flips=False).colour == 0


def test_a_dense_network_on_text_reads_a_bag_of_words():
    inputs = TextInputs.model_construct(length=7)
    net = Family.default_net(configure("net=mlp", "net.widths=[8,4]").net, inputs)
    assert (net.block, net.widths, net.dense) == ("words", [8], [4])
