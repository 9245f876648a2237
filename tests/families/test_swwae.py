import pytest
import torch
from helpers import BRIEF, conv, dataset, dense, family, run, same, terms, weights
from torch.nn import functional as F


@pytest.mark.parametrize(
    "settings", [{}, {"unpool": False}, {"pooling": "soft", "beta": 1e7}], ids=str
)
def test_the_loss_against_a_network_written_out_by_hand(settings):
    swwae = family("swwae", conv((2, 8, 12), 3, 4), rec_weight=2, mid_weight=0.5, **settings)
    x = torch.randn(5, 2, 8, 12).double()
    (first, second), mirrors = swwae.span.blocks, swwae.decoder.mirrors

    def back(code, where, mirror):
        spread = code.repeat_interleave(2, 2).repeat_interleave(2, 3)
        maps = F.max_unpool2d(code, where, 2) if swwae.settings.unpool else spread
        return F.conv2d(maps, mirror.weight.transpose(0, 1).flip(2, 3), padding=1)

    code1, where1 = F.max_pool2d(first.linear(x).relu(), 2, return_indices=True)
    code2, where2 = F.max_pool2d(second.linear(code1).relu(), 2, return_indices=True)
    middle = back(code2, where2, mirrors[1]).relu()
    if swwae.settings.unpool:
        # A window with no active unit still has a largest input, which is where its switch points.
        where1 = F.max_pool2d(first.linear(x), 2, return_indices=True)[1]
    found = terms(swwae, x)
    torch.testing.assert_close(found["l2m"], 0.5 * (middle - code1).square().sum() / 5)
    torch.testing.assert_close(
        found["l2rec"], 2 * (back(middle, where1, mirrors[0]) - x).square().sum() / 5
    )


def test_on_a_dense_stack_it_is_the_same_loss_without_switches():
    blocks, x = dense(6, 5, 3), torch.randn(4, 6).double()
    found = terms(family("swwae", blocks, rec_weight=1, mid_weight=1), x)
    first, second = (block.linear.weight for block in blocks)
    code = (x @ first.T).relu()
    middle = ((code @ second.T).relu() @ second).relu()
    torch.testing.assert_close(found["l2m"], (middle - code).square().sum() / 4)
    torch.testing.assert_close(found["l2rec"], (middle @ first - x).square().sum() / 4)


def test_with_both_weights_at_zero_joint_training_is_the_plain_network(digits, tmp_path):
    common = ("net.widths=[4,8]", "labels=50", *BRIEF)
    zero = ("family=swwae", "family.rec_weight=0", "family.mid_weight=0")
    run(digits, tmp_path / "a", *zero, *common)
    run(digits, tmp_path / "b", "family=none", *common)
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))


@pytest.mark.parametrize(("batch_size", "uses_unlabelled"), [(0, False), (16, True)])
def test_only_semi_supervised_training_reads_unlabelled_rows(batch_size, uses_unlabelled, tmp_path):
    x, y = torch.rand(200, 1, 6, 6), torch.arange(200.0) % 2
    y[140:] = torch.nan
    other = torch.cat([x[:140], torch.rand(60, 1, 6, 6)])
    for name, images in (("a", x), ("b", other)):
        data = dataset(images, y, classes=2)
        run(data, tmp_path / name, "family=swwae", f"joint.batch_size={batch_size}", *BRIEF)
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b")) != uses_unlabelled


def test_unsupervised_the_switches_make_reconstruction_easier(digits, tmp_path):
    common = (
        "family=swwae",
        "stages=[unrolled]",
        "net.widths=[8,16]",
        *BRIEF,
        "unrolled.epochs=12",
    )
    unpooled = run(digits, tmp_path / "a", *common).result
    upsampled = run(digits, tmp_path / "b", *common, "family.unpool=false").result
    assert unpooled["labels"] == 0
    assert unpooled["test"]["squared_error"] < upsampled["test"]["squared_error"]
