from dataclasses import replace

from pretrain.studies.summary import Row
from pretrain.studies.verdict import number, verdict

CONTROLS = {"none": (), "dae": ("none",), "tuned": ("none",), "trees": ("none",)}
NONE = Row("none", None, 100, 5, mean=30)


def words(*rows):
    return " ".join(verdict([NONE, *rows], CONTROLS, "test error", "%"))


def dae(outcome, gain=10, low=8):
    return Row("dae", "none", 100, 5, 30 - gain, 1, gain, low, 12, 0.01, outcome, kind="pretrained")


def test_a_gain_is_told_with_its_figures():
    assert words(dae("helps")) == (
        "With 100 labels, pretraining helps: dae has a test error of 20.00% against 30.00% "
        "for none (gain 10.00, 95% interval 8.00 to 12.00)."
    )


def test_an_interval_above_zero_without_a_verdict_is_explained():
    assert "not given how many comparisons" in words(dae("unclear"))
    assert "how many comparisons" not in words(dae("unclear", low=-1))


def test_beating_only_a_weaker_control_is_explained():
    weak = Row("weak", None, 100, 5, mean=50)
    arm = replace(dae("unclear"), control="weak", mean=40, p=1)
    told = verdict([NONE, weak, arm], CONTROLS | {"dae": ("weak", "none")}, "test error", "%")[0]
    assert "but not clearly better than none at 30.00%: dae." in told
    assert "how many comparisons" not in told
    rows = [NONE, weak, replace(arm, mean=20, p=0.02)]
    assert "how many comparisons" in verdict(rows, CONTROLS | {"dae": ("weak", "none")}, "", "")[0]


def test_one_seed_gives_no_verdict():
    rows = [replace(NONE, seeds=1), replace(dae("unclear"), seeds=1, ci_low=None, ci_high=None)]
    told = " ".join(verdict(rows, CONTROLS, "test error", "%"))
    assert "there is no verdict" in told and "clearly" not in told


def test_small_scores_can_be_told_apart():
    assert [number(value) for value in (0.116, 0.124, 0.5)] == ["0.116", "0.124", "0.500"]
    assert [number(0.4567, "+", like) for like in (0.5, 14.1, 67_465)] == ["+0.457", "+0.46", "+0"]


def test_anything_better_without_pretraining_is_named():
    assert "'tuned' has the lowest mean" in words(dae("helps"), Row("tuned", "none", 100, 5, 9))
    trees = Row("trees", "none", 100, 5, 9, kind="baseline")
    assert "classical baseline 'trees'" in words(dae("helps"), trees)
