"""What must hold for the loss of every family that has a YAML file, on every kind of block."""

import copy
from types import SimpleNamespace

import pytest
import torch
from helpers import FAMILIES, configure, rows, total

from pretrain.errors import UserError
from pretrain.families.base import Family
from pretrain.plugins import locate
from pretrain.seeding import seeded
from pretrain.training import hardware
from pretrain.training.model import StackedModel

# `mae` and `recursive` bring networks of their own, and their own files hold them to the contract.
OBJECTIVES = [name for name in FAMILIES if name != "none"]
ONE_MATRIX = {"pca", "ica", "kmeans", "rbm", "sparse_coding"}
# Each of these takes one kind of block only.
OWN_BLOCK = {"kernel_pca", "ladder"}

SHAPES = {"image": (1, 8, 6), "signal": (2, 24), "table": (7,), "text": (6,)}
VOCABULARY = 20
# The block, the kind of input, and the families that must refuse it.
BLOCKS = {
    "dense": ("dense", "table", {"kernel_pca"}),
    "conv": ("conv", "image", OWN_BLOCK),
    "conv on signals": ("conv", "signal", OWN_BLOCK),
    "resnet": ("resnet", "image", OWN_BLOCK | ONE_MATRIX | {"contractive"}),
    "resnet on signals": ("resnet", "signal", OWN_BLOCK | ONE_MATRIX | {"contractive"}),
    "wide": ("wide", "image", OWN_BLOCK | {"embedding"}),
    "wide on signals": ("wide", "signal", OWN_BLOCK | {"embedding"}),
    "words": ("words", "text", OWN_BLOCK),
    "gated": ("user_blocks.Gated", "table", OWN_BLOCK | ONE_MATRIX),
    "branched": ("user_blocks.Branched", "image", OWN_BLOCK | ONE_MATRIX),
    "strided": ("user_blocks.Strided", "image", OWN_BLOCK | ONE_MATRIX | {"contractive"}),
    "own matrix": ("user_blocks.OwnMatrix", "table", OWN_BLOCK),
}

every_objective = pytest.mark.parametrize("name", OBJECTIVES)


def objectives(name, block, kind, **family):
    """Each objective of a family's default stages, with its blocks and a batch of its input."""
    config = configure(f"family={name}")
    x = torch.rand(48, *SHAPES[kind]) if kind != "text" else torch.randint(1, VOCABULARY, (48, 6))
    inputs = SimpleNamespace(
        kind=kind,
        shape=SHAPES[kind],
        bounds=(0, 1),
        category_sizes=(),
        photographs=False,
        aligned=True,
        default_block=block,
        augment=lambda x, hints, generator: x,
        vocabulary_size=VOCABULARY if kind == "text" else 0,
    )
    net = config.net
    if block:
        widths = [6] if (block, kind) == ("wide", "signal") else [6, 4]
        net = net.but(block=block, widths=widths, options={})
    net = locate(config.family.target, Family).default_net(net, inputs)
    stages = ["layerwise"] if block == "wide" else config.stages
    config = config.but(net=net, stages=stages, family=config.family.but(**family))
    model = StackedModel(config, inputs, ["a", "b"])
    model.stack.prepare(rows(x))
    for stage, objective in model.families.items():
        start = objective.span.start
        given = objective.span.rows(rows(model.stack.part(0, start)(x).detach()))
        given = given.select(torch.arange(48))
        yield objective, model.stack.part(start, stage.block), given


def prepared(objective, given):
    with torch.no_grad():
        objective.prepare(given)
    return objective.train()


def stepped(name, block):
    """The objectives that take gradient steps, prepared, each with a batch."""
    if name in OWN_BLOCK and block != "dense":
        return
    net, kind, _ = BLOCKS[block]
    for objective, _, given in objectives(name, None if name == "kernel_pca" else net, kind):
        if not objective.closed_form:
            yield prepared(objective, given), given.tensor()


def gradient(objective):
    parameters = (*objective.span.blocks.parameters(), *objective.parameters())
    return torch.cat([p.grad.flatten() for p in parameters if p.grad is not None])


def assert_trains_every_parameter(objective, blocks, given):
    before = copy.deepcopy(blocks.state_dict())
    prepared(objective, given)
    assert not set(objective.parameters()) & set(blocks.parameters())
    if not objective.closed_form:
        total(objective, given.tensor()).backward()
        assert gradient(objective).isfinite().all()
    with torch.no_grad():
        objective.finish(torch.nn.Linear(4, 2))
    for key, parameter in blocks.named_parameters():
        fitted = not torch.equal(parameter, before[key])
        if parameter.dim() > 1:
            assert fitted or parameter.grad.any(), key
        elif ".norm." not in key or not (objective.needs_one_matrix or objective.owns_head):
            # Those two kinds of family leave the norm out, or hold its scale fixed, by design.
            # A bias before batch norm, or over centred patches, is reached but need not move.
            assert fitted or parameter.grad is not None or objective.closed_form, key


@every_objective
@pytest.mark.parametrize("block", BLOCKS)
def test_every_parameter_of_a_block_is_trained_or_the_pair_is_refused(name, block):
    net, kind, refusing = BLOCKS[block]
    if name in refusing:
        with pytest.raises(UserError, match="; use "):
            list(objectives(name, net, kind))
        return
    for found in objectives(name, net, kind):
        assert_trains_every_parameter(*found)


@pytest.mark.parametrize("block", ["resnet", "resnet on signals", "strided"])
def test_contractive_trains_any_block_once_it_is_untied(block):
    for found in objectives("contractive", *BLOCKS[block][:2], tied=False):
        assert_trains_every_parameter(*found)


@every_objective
@pytest.mark.parametrize("block", ["dense", "conv"])
def test_bf16_agrees_with_fp32_on_one_step(name, block):
    for objective, x in stepped(name, block):
        losses, gradients = [], []
        for precision in ("fp32", "bf16"):
            twin = copy.deepcopy(objective).train()
            with seeded(0), hardware.autocast(precision, x.device):
                losses.append(total(twin, x))
            losses[-1].backward()
            gradients.append(gradient(twin))
        assert losses[1].dtype == torch.float32
        assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.02)
        assert torch.cosine_similarity(*gradients, dim=0) > 0.98


@every_objective
@pytest.mark.parametrize("block", ["dense", "conv"])
def test_a_step_reads_nothing_back_from_the_device(name, block):
    for objective, x in stepped(name, block):
        # Meta tensors have no values, so a read raises, as does a tensor left on the host.
        objective = copy.deepcopy(objective).to("meta").train()
        objective.span.blocks.to("meta")
        loss = total(objective, x.to("meta"))
        loss.backward()
        with torch.no_grad():
            objective.constrain()
        assert loss.is_meta
