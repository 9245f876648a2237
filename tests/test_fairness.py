"""The rules of a fair comparison in docs/comparing.md."""

from dataclasses import replace

import pytest
import torch
from helpers import (
    BRIEF,
    FAMILIES,
    QUICK,
    compose_study,
    dataset,
    pretrained,
    read_csv,
    run,
    same,
    weights,
)

import pretrain
from pretrain.config.space import SHARE_KEYS
from pretrain.data.dataset import Split
from pretrain.data.kinds.image import ImageInputs
from pretrain.data.rows import Rows
from pretrain.families.base import Family
from pretrain.plugins import locate

STOPPING = ("finetune.patience=5", "finetune.epochs=60", "layerwise.patience=1")


def arms(*overrides):
    return {a.name: a for a in compose_study(*overrides)[1]}


@pytest.mark.parametrize("family", ["dae", "swwae", "pca"])
def test_test_rows_and_their_labels_change_no_weight(family, digits, tmp_path):
    count = len(digits.test.rows)
    noise = Rows(torch.rand(count, 1, 8, 8), digits.test.rows.device)
    other = replace(digits, test=Split(noise, digits.test.targets[torch.randperm(count)]))
    settings = (f"family={family}", *QUICK, *STOPPING, "net.batch_norm=true")
    first, second = run(digits, tmp_path / "a", *settings), run(other, tmp_path / "b", *settings)
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert first.result["test"]["error"] < second.result["test"]["error"]


def test_tuning_never_sees_the_test_rows(digits):
    tuning = digits.for_tuning()
    seen = torch.cat([tuning.train.rows.subset, tuning.test.rows.subset])
    assert tuning.test.rows.values is digits.train.rows.values
    assert sorted(seen.tolist()) == list(range(len(digits.train.rows)))


@pytest.mark.parametrize("family", ["dae", "swwae"])
def test_labels_outside_the_budget_change_nothing_not_even_the_targets_scale(family, tmp_path):
    x, y = torch.randn(400, 6), torch.randn(400)
    data = dataset(x, y)
    inside = data.labelled(50, seed=0).rows.subset + 100
    spoiled = torch.full_like(y, 1e6).index_copy(0, inside, y[inside])
    spoiled[:100] = y[:100]
    first = run(data, tmp_path / "a", f"family={family}", *QUICK, *STOPPING).result
    second = run(dataset(x, spoiled), tmp_path / "b", f"family={family}", *QUICK, *STOPPING).result
    assert first["test"] == second["test"]
    assert (first["labels"], first["early_stopping_labels"]) == (50, 10)


def test_pretraining_sees_no_labels(digits):
    blind = replace(digits, train=Split(digits.train.rows, digits.train.targets.flip(0)))
    assert same(pretrained(digits, *QUICK).state_dict(), pretrained(blind, *QUICK).state_dict())


def test_budgets_are_nested_within_a_seed_and_differ_between_seeds(digits):
    def rows(budget, seed):
        return set(digits.labelled(budget, seed).rows.subset.tolist())

    assert rows(10, 0) < rows(35, 0) < rows(100, 0)
    assert rows(100, 0) != rows(100, 1)


def test_an_arm_that_learns_nothing_in_pretraining_equals_its_control(digits, tmp_path):
    """So the two share their initial weights, rows, batches, hints and dropout."""
    common = (*QUICK, "net.batch_norm=false", "finetune.encoder_share=1")
    run(digits, tmp_path / "a", "family=dae", *common, "layerwise.lr=1e-30")
    run(digits, tmp_path / "b", "family=none", *common)
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_a_joint_loss_of_weight_zero_leaves_the_control(digits, tmp_path):
    """So neither its noise nor its unlabelled rows reach the network by another way."""
    common = (*QUICK, "net.batch_norm=true")
    run(digits, tmp_path / "a", "family=dae", "stages=[joint]", "joint.weight=0", *common)
    run(digits, tmp_path / "b", "family=none", *common)
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_a_chosen_control_comes_first_and_the_default_must_still_be_beaten():
    found = arms("families=[ae,dae]", "control=ae")
    assert [arm.controls for arm in found.values()] == [(), ("none",), ("ae", "none")]


def test_every_shipped_family_has_its_closest_controls_network_and_supervised_budget():
    shares = dict.fromkeys(SHARE_KEYS, 0)
    photographs = ImageInputs(shape=(3, 32, 32), scale=255)
    found = {arm.name: arm for arm in compose_study("families=[all]", inputs=photographs)[1]}
    nets = {
        name: locate(arm.config.family.target, Family).default_net(arm.config.net, photographs)
        for name, arm in found.items()
    }
    for arm in (found[name] for name in FAMILIES if name != "none"):
        control = found[arm.controls[0]]
        assert (control.role, arm.controls[-1]) == ("control", "none")
        assert (nets[arm.name], arm.config.hints) == (nets[control.name], control.config.hints)
        assert arm.config.finetune.but(**shares) == control.config.finetune.but(**shares)
    ladder, control = found["ladder"].config, found["none(ladder)"].config
    assert (control.family, control.joint.weight) == (ladder.family, 0)


def test_an_arm_with_another_network_gets_a_matched_control_too():
    sigmoid = "'net.activation=sigmoid'"
    found = arms(f"+arms={{a:['family=ae',{sigmoid}],b:['family=dae',{sigmoid}],c:['family=ae']}}")
    assert list(found) == ["none", "none(a)", "a", "b", "c"]
    assert found["a"].controls == found["b"].controls == ("none(a)", "none")
    assert found["c"].controls == ("none",)
    assert found["none(a)"].config.net.activation == "sigmoid"
    assert found["none(a)"].config.stages == ["finetune"]


def test_a_named_control_ignores_the_stages_of_the_other_arms():
    found = arms("+arms={wide:['family=none','net.widths=[8]']}", "stages=[unrolled,finetune]")
    assert found["wide"].config.stages == ["finetune"]


def test_a_control_searches_as_widely_as_its_arm():
    found = arms("families=[dae]", "trials=6", "family.noise=0.1,0.3", "finetune.lr=0.001,0.005")
    assert "finetune.dropout" in found["none"].tunable.kept
    found = arms("families=[kernel_pca]", "trials=2", "family.kernel=rbf,arccos0")
    control = found["none(kernel_pca)"].tunable
    assert "family.kernel" in control.own
    assert control.configure(("family.kernel=rbf",)).net.options["kernel"] == "rbf"


@pytest.mark.parametrize("share", ["auto", 0.001])
def test_on_a_table_a_lower_rate_does_not_pass_for_pretraining(share):
    """The labels are noise, which slow blocks fit less; and these arms learn nothing before."""
    idle = ("layerwise.lr=1e-30", "unrolled.lr=1e-30", "finetune.weight_decay=0")
    plain = ("finetune.dropout=0", "finetune.input_noise=0", "finetune.epochs=40", "seeds=2")
    study = ("families=dae,embedding", "labels=100", "net.widths=[32,32]", "baselines=false")
    overrides = [*BRIEF, *idle, *plain, *study, "finetune.lr=0.03"]
    overrides += [f"finetune.encoder_share={share}", "finetune.batch_size=100", "workers=1"]
    noise = torch.randn(1500, 10), torch.randn(1500)
    rows = pretrain.compare(noise, overrides=overrides).summary.set_index("arm")
    assert set(rows.control[["dae", "embedding"]]) == {"none" if share == "auto" else "none(dae)"}
    for arm in ("dae", "embedding"):
        assert rows["mean"][arm] == pytest.approx(rows["mean"][rows.control[arm]], rel=1e-4)
        assert rows.verdict[arm] == "unclear"


def test_on_images_an_arm_that_only_fine_tunes_more_slowly_is_not_said_to_hurt():
    idle = ("layerwise.lr=1e-30", "finetune.encoder_share=0.001", "finetune.epochs=40")
    study = pretrain.compare(
        families=["dae"], seeds=3, baselines=False, workers=1, overrides=[*QUICK, *idle]
    )
    arm = study.summary.iloc[1]
    assert (arm.ci_high < 0, arm.verdict) == (True, "unclear")
    assert "lower fine-tuning rate" in study.verdict


def test_the_control_gains_little_from_twice_the_steps(digits, tmp_path):
    tuning, settings = (
        digits.for_tuning(),
        ("family=none", "labels=100", "finetune.calibrate=false", "threads=1"),
    )
    once = run(tuning, tmp_path / "a", *settings).result
    epochs = 2 * once["stages"][0]["steps"] // 4
    twice = run(tuning, tmp_path / "b", *settings, f"finetune.epochs={epochs}").result
    assert twice["stages"][0]["steps"] == 2 * once["stages"][0]["steps"]
    assert once["test"]["error"] < twice["test"]["error"] + 2


def test_adding_a_block_changes_no_other(digits):
    shallow = pretrained(digits, *QUICK).state_dict()
    assert same(shallow, pretrained(digits, *QUICK, "net.widths=[24,16,8]").state_dict())


def test_a_run_in_a_study_equals_that_run_alone(command):
    study = command(
        "compare", *QUICK, "families=vae,dae", "labels=20,50", "seeds=2", "baselines=false"
    )
    alone = command("run", *QUICK, "family=dae", "seed=1")
    inside = study.folder / "runs" / "dae" / "labels-50" / "seed-1"
    assert same(weights(alone.folder), weights(inside))
    assert (alone.folder / "config.yaml").read_text() == (inside / "config.yaml").read_text()


def test_a_run_leaves_the_callers_random_state_alone(digits, tmp_path):
    before = torch.get_rng_state()
    run(digits, tmp_path / "a", *QUICK)
    assert torch.equal(before, torch.get_rng_state())


def test_no_winner_is_declared_on_pure_noise():
    noise = torch.randn(1200, 10), torch.randint(2, (1200,))
    keys = {"families": ["ae", "pca"], "labels": 50, "baselines": False}
    rows = pretrain.compare(noise, overrides=[*BRIEF, "net.widths=[16]"], **keys).summary
    assert list(rows.verdict[rows.kind == "pretrained"]) == ["unclear"] * 2


def test_no_winner_is_declared_between_identical_arms(command):
    done = command("compare", *QUICK, "+arms={twin:['family=none']}", "seeds=3", "baselines=false")
    twin = read_csv(done.folder / "summary.csv")[1]
    assert (twin["arm"], float(twin["gain"]), twin["verdict"]) == ("twin", 0, "unclear")
