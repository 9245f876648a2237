"""What must hold for a whole run of every family that has a YAML file."""

from functools import cache

import pytest
import torch
from helpers import BRIEF, configure, dataset, same, shop
from test_contract import OBJECTIVES

import pretrain
from pretrain.data.load import load_corpus
from pretrain.errors import UserError
from pretrain.training import plan
from pretrain.training.fit import Run, fit

NETS = {"mlp": ("net=mlp", "net.widths=[24,16]"), "conv": ("net=conv", "net.widths=[6,12]")}
PLANS = [
    ["layerwise", "finetune"],
    ["unrolled", "finetune"],
    ["layerwise", "unrolled", "probe"],
    ["joint"],
]

every_family = pytest.mark.parametrize("name", ["none", *OBJECTIVES])
every_objective = pytest.mark.parametrize("name", OBJECTIVES)


def trained(data, config):
    [result] = fit([Run(plan.resolve(config, data), data)])
    if result.error:
        raise result.error
    return result


def brief(name, net="mlp", **changes):
    """Composing settings is slow, so the tests share one config for each family and network."""
    config = configure(f"family={name}", *NETS[net], *BRIEF, "labels=30")
    return config.but(net=config.net.but(options=small(config.net.options)), **changes)


def small(options):
    return options | {"landmarks": 50} if "landmarks" in options else options


@cache
def few_digits():
    digits = load_corpus(configure().data).holdout()
    positions = torch.arange(300)
    return dataset(digits.train.rows[positions], digits.train.targets[positions], classes=10)


def hidden_classes():
    """Four clusters in 3 of 60 dimensions. A random code of 8 units loses them in the noise."""
    classes = torch.randint(4, (700,))
    corners = torch.tensor([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    x = 0.3 * corners[classes] @ torch.randn(3, 60) + torch.randn(700, 60)
    return dataset(x, classes, classes=4, test_rows=200)


# `ladder` needs labels, and `kmeans` whitens away the variance that marks these classes.
@pytest.mark.parametrize("name", sorted(set(OBJECTIVES) - {"ladder", "kmeans"}))
def test_a_pretrained_code_keeps_classes_that_a_random_one_loses(name):
    config, data = brief(name, stages=["layerwise", "probe"], labels=100), hidden_classes()
    config = config.but(
        net=config.net.but(widths=[8]), layerwise=config.layerwise.but(epochs=40.0, lr=1e-2)
    )
    pretrained, random = (
        trained(data, config.but(stages=stages)).scores["error"]
        for stages in (config.stages, ["probe"])
    )
    assert pretrained < 2 / 3 * random


@every_family
@pytest.mark.parametrize("net", NETS)
def test_a_repeat_gives_the_same_weights_and_another_seed_does_not(name, net):
    first, repeat, other = (
        trained(few_digits(), brief(name, net, seed=seed)).network.state_dict()
        for seed in (0, 0, 1)
    )
    assert same(first, repeat)
    assert not same(first, other)


@every_objective
@pytest.mark.parametrize("stages", PLANS, ids="-".join)
def test_any_stages_train_or_are_refused_before_training(name, stages):
    data, config = few_digits(), brief(name, stages=stages)
    try:
        plan.resolve(config, data)
    except UserError as error:
        assert stages != brief(name).stages
        assert "; use " in str(error)
        return
    result = trained(data, config)
    assert list(dict.fromkeys(record.stage_id.stage for record in result.stages)) == stages
    random = trained(data, config.but(stages=["probe"]))
    for ours, theirs in zip(result.pretrained.stack, random.pretrained.stack, strict=True):
        assert not torch.equal(ours.linear.weight, theirs.linear.weight)


@every_family
@pytest.mark.parametrize(
    ("shape", "net"),
    [
        ((3, 13, 9), {"block": "conv", "widths": [4, 6, 5], "activation": "linear"}),
        ((2, 1, 11), {"block": "conv", "widths": "auto", "batch_norm": True}),
        ((5,), {"widths": [9, 3, 9, 4], "batch_norm": True, "activation": "tanh"}),
    ],
    ids=["deep", "thin", "narrow"],
)
def test_any_shape_and_depth_learns_a_number(name, shape, net):
    level = torch.randn(230)
    x = 0.3 * torch.randn(230, *shape) + level.view(-1, *[1] * len(shape))
    data, config = dataset(x, 1000 + 50 * level), brief(name, labels="all")
    # Some families need a block or an activation of their own.
    own = {"kernel_pca": "block", "ladder": "block", "rbm": "activation"}.get(name)
    net = {key: value for key, value in net.items() if key != own}
    finetune = config.finetune.but(
        epochs=15.0, lr=2e-2, weight_decay=0.0, dropout=0.0, candidates=[]
    )
    config = config.but(net=config.net.but(**net), finetune=finetune.but(encoder_lr=2e-2))
    rmse = trained(data, config).scores["rmse"]
    assert rmse < 0.6 * 50


@every_objective
def test_finetuning_alone_is_the_control(name):
    own = brief(name, stages=["finetune"])
    control = own.but(family=brief("none").family)
    assert same(*(trained(few_digits(), config).network.state_dict() for config in (own, control)))


@every_family
def test_an_unknown_setting_is_refused(name):
    config = brief(name)
    with pytest.raises(UserError, match=r"unknown key family\.typo"):
        plan.resolve(config.but(family=config.family.but(typo=1)), few_digits())


@every_family
@pytest.mark.filterwarnings("ignore:kind can be read off")
def test_trains_on_a_table_with_categories_and_gaps(name):
    table = shop()
    table.loc[::7, "price"], table.loc[::5, "colour"] = None, None
    settings = ["net.widths=[32,32]", *BRIEF, "finetune.epochs=50", "finetune.candidates=[]"]
    result = pretrain.run(table, target="kind", family=name, labels=60, overrides=settings)
    # Always answering with one class errs on two rows in three.
    assert result.test["error"] < 15


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_family
@pytest.mark.parametrize("net", NETS)
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_trains_on_cuda(name, net, precision, digits):
    config = brief(name, net, labels=200)
    config = config.but(finetune=config.finetune.but(epochs=30.0))
    on_gpu = trained(digits, config.but(device="cuda", precision=precision))
    assert on_gpu.plan.device == "cuda"
    # The two draw different noise.
    assert on_gpu.scores["error"] < 1.2 * trained(digits, config).scores["error"] + 5
