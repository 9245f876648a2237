"""The rules of a fair comparison in docs/comparing.md."""

from dataclasses import replace

import pytest
import torch
from helpers import BRIEF, FAMILIES, QUICK, dataset, pretrained, read_csv, run, same, weights

from pretrain.config.compose import CONFIGS, Composer
from pretrain.data.dataset import Split
from pretrain.data.rows import Rows
from pretrain.studies import start
from pretrain.studies.arms import compose_study
from pretrain.studies.slow_controls import with_slow_controls
from pretrain.training import plan

STOPPING = ("finetune.patience=5", "finetune.epochs=60", "layerwise.patience=1")


def arms(*overrides):
    return {a.name: a for a in compose_study(Composer(CONFIGS / "compare.yaml"), overrides)[1]}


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
    found = arms("families=[all]")
    for arm in (found[name] for name in FAMILIES if name != "none"):
        control = found[arm.controls[0]]
        assert (control.kind, arm.controls[-1]) == ("control", "none")
        assert (arm.config.net, arm.config.hints) == (control.config.net, control.config.hints)
        assert arm.config.finetune.but(encoder_share=0) == control.config.finetune.but(
            encoder_share=0
        )
    ladder, control = found["ladder"].config, found["none(ladder)"].config
    assert (control.family, control.joint.weight) == (ladder.family, 0)


def test_an_arm_with_another_network_gets_a_matched_control_too():
    sigmoid = "'net.activation=sigmoid'"
    found = arms(f"+arms={{a:['family=ae',{sigmoid}],b:['family=dae',{sigmoid}],c:['family=ae']}}")
    assert list(found) == ["none", "none(a)", "a", "b", "c"]
    assert found["a"].controls == found["b"].controls == ("none(a)", "none")
    assert found["c"].controls == ("none",)
    assert found["none(a)"].config.net == found["a"].config.net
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


def test_on_a_table_a_lower_rate_does_not_pass_for_pretraining(command, monkeypatch):
    """The labels are noise, which slow blocks fit less; and these arms learn nothing before."""
    x = torch.randn(1500, 10)
    monkeypatch.setattr(start, "load_data", lambda *_: dataset(x, torch.randn(1500), test_rows=400))
    idle = ("layerwise.lr=1e-30", "finetune.encoder_share=0.001", "finetune.weight_decay=0")
    plain = ("finetune.dropout=0", "finetune.input_noise=0", "finetune.epochs=40", "seeds=3")
    study = ("families=ae,dae", "labels=100,1000", "net.widths=[32,32]", "finetune.batch_size=500")
    brief = [key for key in BRIEF if not key.startswith("finetune.")]
    done = command("compare", *brief, *idle, *plain, *study, "finetune.lr=0.03", "baselines=false")
    rows = {(row["arm"], row["labels"]): row for row in read_csv(done.folder / "summary.csv")}
    # Both arms share the control, and with 1,000 labels their rate is no lower.
    assert [key for key in rows if "slow" in key[0]] == [("none+slow(ae)", "100")]
    arm, slow = rows["dae", "100"], rows["none+slow(ae)", "100"]
    assert float(arm["mean"]) == pytest.approx(float(slow["mean"]), rel=1e-4)
    assert float(arm["ci_low"]) > 0 and arm["verdict"] == "unclear"
    assert rows["dae", "1000"]["p_adjusted"]


def test_an_arm_must_beat_the_slow_controls_of_the_arms_like_it():
    table = dataset(torch.randn(300, 4), torch.randn(300))
    other = "+arms={wide:['family=none','net.widths=[8]'],own:['family=dae','net.widths=[8]']}"
    found = arms("families=[dae,embedding]", other).values()
    configs = {(a.name, 50): plan.resolve(a.config.but(labels=50), table) for a in found}
    controls = {a.name: a.controls for a in with_slow_controls(list(found), configs)[0]}
    assert controls["dae"] == ("none", "none+slow(dae)", "none+slow(embedding)")
    assert controls["own"] == ("wide", "none", "none+slow(own)")
    assert controls["none+slow(own)"] == ()


def test_the_control_gains_little_from_twice_the_steps(digits, tmp_path):
    tuning, settings = digits.for_tuning(), ("family=none", "labels=100", "threads=1")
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


def test_no_winner_is_declared_on_pure_noise(command, monkeypatch):
    noise = dataset(torch.randn(600, 10), torch.randint(2, (600,)), classes=2, test_rows=300)
    monkeypatch.setattr(start, "load_data", lambda *_: noise)
    done = command(
        "compare", *BRIEF, "net.widths=[16]", "families=ae,pca", "labels=50", "baselines=false"
    )
    rows = read_csv(done.folder / "summary.csv")
    assert [row["verdict"] for row in rows if row["kind"] == "pretrained"] == ["unclear"] * 2
    assert "no pretraining clearly beats" in done.out


def test_no_winner_is_declared_between_identical_arms(command):
    done = command("compare", *QUICK, "+arms={twin:['family=none']}", "seeds=3", "baselines=false")
    twin = read_csv(done.folder / "summary.csv")[1]
    assert (twin["arm"], float(twin["gain"]), twin["verdict"]) == ("twin", 0, "unclear")
