from dataclasses import replace

from pretrain.reports.verdict import verdict
from pretrain.studies.summary import Row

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
    arm = replace(dae("unclear"), control="weak", mean=40)
    told = verdict([NONE, weak, arm], CONTROLS | {"dae": ("weak", "none")}, "test error", "%")[0]
    assert "Better than the closest control, but not than every other: dae." in told


def test_anything_better_without_pretraining_is_named():
    assert "'tuned' has the lowest mean" in words(dae("helps"), Row("tuned", "none", 100, 5, 9))
    trees = Row("trees", "none", 100, 5, 9, kind="baseline")
    assert "classical baseline 'trees'" in words(dae("helps"), trees)
