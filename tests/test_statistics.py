import numpy as np
import pytest
from scipy import stats

from pretrain.studies.statistics import holm, paired_gain
from pretrain.studies.summary import Trial, summarise


def errors(rng, gain, seeds, rows, seed_noise):
    """0/100 losses of a control and an arm whose expected errors differ by `gain` points.

    Rows differ in how hard they are and in which arm suits them; seeds differ for both arms
    together and for each alone. Every effect has mean 0, and no rate leaves [0, 1].
    """
    hardness = rng.uniform(0.25, 0.45, rows) + rng.uniform(-0.03, 0.03, (seeds, 1))
    suits = rng.uniform(-0.1, 0.1, rows) + rng.uniform(-seed_noise, seed_noise, (seeds, 1))
    luck = np.where(rng.random(rows) < 0.5, rng.random(rows), rng.random((seeds, rows)))
    return 100.0 * (luck < hardness), 100.0 * (luck < hardness + suits - gain / 100)


@pytest.mark.parametrize(
    ("seeds", "rows", "seed_noise"),
    [(5, 300, 0.02), (5, 3000, 0.03), (3, 600, 0.02), (10, 200, 0.04)],
)
def test_intervals_cover_the_true_gain_in_error(seeds, rows, seed_noise):
    rng = np.random.default_rng(0)
    gains = [paired_gain(*errors(rng, 2, seeds, rows, seed_noise)) for _ in range(1500)]
    assert 0.92 <= np.mean([gain.low <= 2 <= gain.high for gain in gains]) <= 0.99


def test_intervals_cover_the_true_gain_in_rmse():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        noise = rng.normal(size=400)
        spreads = rng.uniform([[2.9], [2.4]], [[3.1], [2.6]], (2, 5))
        control, arm = (
            (0.8 * noise + 0.6 * rng.normal(size=400)) ** 2 * s[:, None] ** 2 for s in spreads
        )
        gain = paired_gain(control, arm, root=True)
        covered.append(gain.low <= 0.5 <= gain.high)
    assert 0.92 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(("planted", "least", "most"), [(0, 0, 0.05), (6, 0.9, 1)])
def test_a_planted_gain_is_detected_and_no_gain_is_not(planted, least, most):
    rng = np.random.default_rng(0)
    gains = [paired_gain(*errors(rng, planted, 5, 1000, 0.02)) for _ in range(500)]
    assert least <= np.mean([gain.p < 0.05 and gain.value > 0 for gain in gains]) <= most


@pytest.mark.parametrize("varies", [(6, 1), (1, 40)])
def test_with_one_source_of_chance_it_is_the_t_test(varies):
    differences = np.random.default_rng(0).normal(0.5, 1, varies)
    gain = paired_gain(np.broadcast_to(differences, (6, 40)), np.zeros((6, 40)))
    reference = stats.ttest_1samp(differences.ravel(), 0)
    assert gain.p == pytest.approx(reference.pvalue)
    assert (gain.low, gain.high) == pytest.approx(reference.confidence_interval())


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.9]) == [1, 1]


def summary(levels, controls, seeds=5, lost=None):
    rng = np.random.default_rng(0)
    trials = [
        Trial(
            arm,
            "pretrained",
            100,
            seed,
            1.0,
            None if (arm, seed) == lost else rng.normal(level, 1, 200),
        )
        for arm, level in levels.items()
        for seed in range(seeds)
    ]
    return {row.arm: row for row in summarise(trials, dict.fromkeys(levels, ()) | controls, False)}


def test_verdicts_follow_the_sign_of_a_clear_gain():
    levels = {"none": 10, "better": 9, "equal": 10, "worse": 11}
    rows = summary(levels, dict.fromkeys(["better", "equal", "worse"], ("none",)))
    assert [row.verdict for row in rows.values()] == [None, "helps", "unclear", "hurts"]


def test_beating_a_weak_matched_control_is_not_enough():
    controls = dict.fromkeys(["middling", "good"], ("weak", "none"))
    rows = summary({"none": 10, "weak": 14, "middling": 12, "good": 8}, controls)
    assert rows["middling"].ci_low > 0
    assert (rows["middling"].verdict, rows["good"].verdict) == ("unclear", "helps")


def test_one_seed_gives_no_interval_and_no_winner():
    row = summary({"none": 10, "arm": 1}, {"arm": ("none",)}, seeds=1)["arm"]
    assert (row.ci_low, row.verdict) == (None, "unclear")


@pytest.mark.parametrize("lost", ["arm", "none"])
def test_a_failed_run_is_never_dropped_from_a_mean(lost):
    rows = summary({"none": 10, "arm": 1}, {"arm": ("none",)}, lost=(lost, 3))
    assert (rows[lost].mean, rows[lost].failed) == (None, 1)
    assert (rows["arm"].gain, rows["arm"].verdict) == (
        None,
        "failed" if lost == "arm" else "unclear",
    )


def test_copies_of_a_test_row_do_not_narrow_the_interval():
    control, arm = errors(np.random.default_rng(0), 2, 5, 200, 0.02)
    copied = paired_gain(np.tile(control, 4), np.tile(arm, 4), units=np.tile(np.arange(200) * 3, 4))
    assert copied == pytest.approx(paired_gain(control, arm))
