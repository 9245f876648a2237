"""What must hold for every family that has a YAML file."""

import copy

import pytest
import torch
from helpers import BRIEF, FAMILIES, configure, dataset, run, same, shop, total, untrained, weights

from pretrain.errors import UserError
from pretrain.seeding import seeded
from pretrain.studies.run import Runner
from pretrain.training import hardware, plan
from pretrain.training.pretraining import prepare

NETS = {"mlp": ("net=mlp", "net.widths=[48,32]"), "conv": ("net=conv", "net.widths=[12,24]")}
PLANS = ["[layerwise,finetune]", "[unrolled,finetune]", "[layerwise,unrolled,finetune]", "[joint]"]

every_family = pytest.mark.parametrize("name", FAMILIES)
every_objective = pytest.mark.parametrize("name", [name for name in FAMILIES if name != "none"])
every_net = pytest.mark.parametrize("net", NETS)


def objectives(data, *overrides):
    """Each objective that takes gradient steps, prepared, with a batch of its input."""
    config, model = untrained(data, *overrides)
    for place, family in model.families.items():
        inputs = data.train.rows.map(model.stack.part(0, family.span.start))
        inputs = inputs.select(torch.arange(64))
        prepare(model, place, inputs)
        if not family.closed_form:
            yield config, family, inputs[torch.arange(64)].detach()


def gradient(family):
    parameters = (*family.span.blocks.parameters(), *family.parameters())
    return torch.cat([p.grad.flatten() for p in parameters if p.grad is not None])


@every_family
@every_net
def test_defaults_score_far_above_chance(name, net, digits, tmp_path):
    overrides = (f"family={name}", f"net={net}", "labels=100", "finetune.effort=20", "threads=1")
    brief = ("layerwise.effort=3", "unrolled.effort=3")
    assert run(digits, tmp_path / "a", *overrides, *brief).result["test"]["error"] < 40


@every_family
@every_net
def test_a_repeat_gives_the_same_weights_and_another_seed_does_not(name, net, digits, tmp_path):
    for folder, seed in (("a", 0), ("b", 0), ("c", 1)):
        run(
            digits,
            tmp_path / folder,
            f"family={name}",
            *NETS[net],
            *BRIEF,
            "labels=30",
            f"seed={seed}",
        )
    first, repeat, other = (weights(tmp_path / folder) for folder in "abc")
    assert same(first, repeat)
    assert not same(first, other)


@every_objective
@pytest.mark.parametrize("stages", PLANS)
def test_any_stages_train_or_are_refused_before_training(name, stages, digits, tmp_path):
    overrides = (f"family={name}", f"stages={stages}", *NETS["mlp"], "labels=30", *BRIEF)
    try:
        config, model = untrained(digits, *overrides)
    except UserError as error:
        assert stages != f"[{','.join(configure(f'family={name}').stages)}]"
        assert "; use " in str(error)
        return
    outcome = run(digits, tmp_path / "a", *overrides)
    assert list(outcome.result["seconds"]) == config.stages
    for block in ("stack.0.", "stack.1."):
        assert not same(model.state_dict(), weights(tmp_path / "a", "pretrained"), block)


@every_family
@pytest.mark.parametrize(
    ("shape", "net"),
    [
        ((3, 13, 9), ("net=conv", "net.widths=[4,6,5]", "net.activation=linear")),
        ((2, 1, 11), ("net.batch_norm=true",)),
        ((5,), ("net.widths=[9,3,9,4]", "net.batch_norm=true", "net.activation=sigmoid")),
    ],
)
def test_any_shape_and_depth_trains_on_regression(name, shape, net, tmp_path):
    x = torch.randn(230, *shape)
    data = dataset(x, 1000 + 50 * x.flatten(1).mean(1))
    result = run(data, tmp_path / "a", f"family={name}", *net, *BRIEF).result
    assert result["test"]["rmse"] < 1.5 * data.test.targets.std()
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "a").values())


@every_objective
@every_net
def test_the_loss_has_finite_gradients_and_the_family_owns_no_block(name, net, digits):
    for _, family, x in objectives(digits, f"family={name}", *NETS[net]):
        total(family.train(), x).backward()
        assert gradient(family).isfinite().all()
        assert gradient(family).any()
        assert not set(family.parameters()) & set(family.span.blocks.parameters())


@every_objective
@every_net
def test_bf16_agrees_with_fp32_on_one_step(name, net, digits):
    for _, family, x in objectives(digits, f"family={name}", *NETS[net], "device=cpu"):
        losses, gradients = [], []
        for precision in ("fp32", "bf16"):
            twin = copy.deepcopy(family).train()
            with seeded(0), hardware.autocast(precision, x.device):
                losses.append(total(twin, x))
            losses[-1].backward()
            gradients.append(gradient(twin))
        assert losses[1].dtype == torch.float32
        assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.02)
        assert torch.cosine_similarity(*gradients, dim=0) > 0.98


@every_objective
@every_net
def test_a_step_reads_nothing_back_from_the_device(name, net, digits):
    for _, family, x in objectives(digits, f"family={name}", *NETS[net]):
        # Meta tensors have no values, so a read raises, as does a tensor left on the host.
        family = copy.deepcopy(family).to("meta").train()
        family.span.blocks.to("meta")
        loss = total(family, x.to("meta"))
        loss.backward()
        with torch.no_grad():
            family.constrain()
        assert loss.is_meta


@every_family
def test_finetuning_alone_is_the_control(name, digits, tmp_path):
    common = (*NETS["mlp"], *BRIEF, "labels=30", "stages=[finetune]")
    run(digits, tmp_path / "a", f"family={name}", *common)
    own = configure(f"family={name}", *common)
    control = plan.resolve(own.but(family=configure("family=none").family), digits)
    Runner(digits).run(control, tmp_path)
    assert same(weights(tmp_path / "a"), weights(tmp_path))


@every_family
def test_an_unknown_setting_is_refused(name, digits):
    with pytest.raises(UserError, match=r"unknown key family\.typo"):
        untrained(digits, f"family={name}", "+family.typo=1")


@every_family
def test_trains_on_a_table_with_categories_and_gaps(name, command):
    table = shop()
    table.loc[::7, "price"], table.loc[::5, "colour"] = None, None
    table.to_csv("t.csv", index=False)
    settings = (f"family={name}", "labels=60", "net.widths=[32,32]", *BRIEF, "finetune.epochs=100")
    done = command("run", "data.path=t.csv", "data.target=kind", *settings)
    assert done.result["test"]["error"] < 15


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_family
@every_net
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_trains_on_cuda(name, net, precision, digits, tmp_path):
    overrides = (f"family={name}", *NETS[net], "labels=200", *BRIEF, "finetune.epochs=30")
    result = run(digits, tmp_path / "a", *overrides, "device=cuda", f"precision={precision}").result
    on_cpu = run(digits, tmp_path / "b", *overrides).result
    assert result["device"] == "cuda"
    # The two draw different noise.
    assert result["test"]["error"] < 1.2 * on_cpu["test"]["error"] + 5
