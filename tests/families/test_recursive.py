import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, family, total
from torch.nn import functional as F

import pretrain
from pretrain.nets.blocks import BlockSpec
from pretrain.nets.recursive import Recursive
from pretrain.nets.stack import Stack
from pretrain.training import hardware

LENGTHS = [1, 2, 3, 9, 5, 9, 8]


def autoencoder(length=9):
    block = Recursive(BlockSpec((length,), 5, vocabulary=80)).double().eval()
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return family("recursive", Stack([block]))


def padded(sentences, length=9):
    return torch.stack([F.pad(sentence, (0, length - len(sentence))) for sentence in sentences])


def sentences():
    return (1 + torch.randperm(79)[: sum(LENGTHS)]).split(LENGTHS)


def plain(block, sentence):
    """One sentence's tree, code, loss and nodes, trying every adjacent pair at each merge."""

    def merge(left, right):
        (first, a, m), (second, b, n) = left, right
        parent = torch.tanh(block.encoder(torch.cat([a, b])))
        parent = parent / parent.norm()
        rebuilt_a, rebuilt_b = block.decoder(parent).chunk(2)
        error = m * (rebuilt_a - a.detach()).square() + n * (rebuilt_b - b.detach()).square()
        return error.sum() / (m + n), ((first, second), parent, m + n)

    def reduce(items):
        if len(items) == 1:
            return items[0], [], []
        options = [merge(*items[k : k + 2]) for k in range(len(items) - 1)]
        k = min(range(len(options)), key=lambda k: options[k][0])
        error, merged = options[k]
        root, parents, errors = reduce([*items[:k], merged, *items[k + 2 :]])
        return root, [merged[1], *parents], [error, *errors]

    leaves = [(str(word), block.words.weight[word], 1) for word in sentence.tolist()]
    (tree, root, _), parents, errors = reduce(leaves)
    nodes = torch.stack([leaf[1] for leaf in leaves] + parents)
    return tree, torch.cat([root, nodes.mean(0)]), sum(errors) / max(1, len(errors)), nodes


@pytest.mark.parametrize("seed", range(3))
def test_trees_codes_loss_and_gradients_are_those_of_a_plain_recursion(seed):
    torch.manual_seed(seed)
    model, rows = autoencoder(), sentences()
    x, block = padded(rows), model.block
    trees, codes, losses, _ = zip(*(plain(block, row) for row in rows), strict=True)
    assert model.trees(x, [list(map(str, row.tolist())) for row in rows]) == list(trees)
    direction = torch.randn(len(x), 10).double()
    for ours, expected in [
        (total(model, x), sum(losses) / len(rows)),
        (block(x) * direction, torch.stack(codes) * direction),
    ]:
        torch.testing.assert_close(ours, expected)
        gradients = [
            torch.autograd.grad(
                y.sum(), list(block.parameters()), retain_graph=True, materialize_grads=True
            )
            for y in (ours, expected)
        ]
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("outputs", [1, 3])
def test_joint_descends_the_mean_loss_of_all_nodes_and_hands_its_head_over(outputs):
    unsupervised, rows = autoencoder(), sentences()
    span = replace(unsupervised.span, outputs=outputs)
    settings = unsupervised.settings.but(every_node=True)
    model = unsupervised.for_stage("joint", span, settings).double()
    torch.nn.init.normal_(model.top.weight)
    x, loss = padded(rows), F.cross_entropy if outputs > 1 else F.mse_loss
    targets = torch.randn(len(x), outputs).double()
    targets = targets.softmax(1) if outputs > 1 else targets
    nodes = [model.top(plain(model.block, row)[3]) for row in rows]
    expected = sum(loss(z, y.expand_as(z)) for z, y in zip(nodes, targets, strict=True)) / len(x)
    trained = [model.block.words.weight, model.block.encoder.weight, *model.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(loss(model.predict(x), targets), trained),
        torch.autograd.grad(expected, trained),
    )
    head = torch.nn.Linear(10, outputs).double()
    with torch.no_grad():
        model.finish(head)
        torch.testing.assert_close(head(model.block(x)), model.predict(x))


def test_neither_padding_nor_other_rows_change_a_sentence():
    model, rows = autoencoder(20), sentences()
    together = model.block(padded(rows, 20)), model.errors(padded(rows, 20))
    for k, row in enumerate(rows):
        alone = padded([row], max(2, len(row)))
        torch.testing.assert_close(model.block(alone)[0], together[0][k])
        torch.testing.assert_close(model.errors(alone)[0], together[1][k])


def test_a_step_is_the_same_in_bf16_and_reads_nothing_back_from_a_gpu():
    model, x = autoencoder(), padded(sentences())
    model.block.float()
    with hardware.autocast("bf16", x.device):
        mixed = total(model, x)
    mixed.backward()
    torch.testing.assert_close(mixed, total(model, x))
    model = copy.deepcopy(model)
    model.block.to("meta").train()
    total(model, x.to("meta")).backward()


def reviews(count=240):
    """Filler, and one word that decides the label."""
    rng, labels = np.random.default_rng(0), ["good", "awful"] * (count // 2)
    filler = ["the", "film", "was", "a", "plot", "and", "cast", "so", "very"]
    words = [[*rng.choice(filler, rng.integers(3, 7)), label] for label in labels]
    return pd.DataFrame({"text": [" ".join(rng.permutation(w)) for w in words], "label": labels})


@pytest.mark.parametrize("setting", ["family.every_node=true", "stages=[layerwise,finetune]"])
def test_it_learns_to_classify_sentences(setting):
    overrides = [*BRIEF, setting, "net.widths=[12]", "data.text=text"]
    overrides += ["layerwise.epochs=12", "layerwise.lr=2e-2", "finetune.epochs=25"]
    result = pretrain.run(reviews(), target="label", family="recursive", overrides=overrides)
    assert result.test["error"] < 10
    new = ["so very awful", "good", "the cast was good"]
    assert list(result.model.predict(new)["prediction"]) == ["awful", "good", "good"]


def test_its_report_draws_trees_of_the_users_words(command):
    reviews(60).to_csv("t.csv", index=False)
    data = ("data.path=t.csv", "data.target=label", "data.text=text")
    done = command("run", "family=recursive", "net.widths=[4]", *data, *BRIEF, "report=true")
    assert "rebuilds best is merged first" in (done.folder / "report.html").read_text("utf-8")


def test_other_data_is_refused_in_a_line(command):
    done = command("run", "family=recursive")
    assert (done.status, done.err.count("\n"), "reads sentences" in done.err) == (2, 1, True)
