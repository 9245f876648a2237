import numpy as np
import pytest
from scipy import stats
from simulated import World

from pretrain.studies.gains import holm, paired_gain, seed_margin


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
    gains = [paired_gain(*errors(rng, 2, seeds, rows, seed_noise)) for _ in range(600)]
    assert 0.92 <= np.mean([gain.low <= 2 <= gain.high for gain in gains]) <= 0.99


def test_intervals_cover_the_true_gain_in_rmse():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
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
    gains = [paired_gain(*errors(rng, planted, 5, 1000, 0.02)) for _ in range(300)]
    assert least <= np.mean([gain.p < 0.05 and gain.value > 0 for gain in gains]) <= most


@pytest.mark.parametrize("varies", [(6, 1), (1, 4000)])
def test_with_one_source_of_chance_it_is_the_t_test(varies):
    differences = np.random.default_rng(0).uniform(0, 1, varies)
    gain = paired_gain(np.broadcast_to(differences, (6, 4000)), np.zeros((6, 4000)))
    reference = stats.ttest_1samp(differences.ravel(), 0)
    assert gain.p == pytest.approx(reference.pvalue, rel=1e-3)
    assert (gain.low, gain.high) == pytest.approx(reference.confidence_interval(), rel=1e-3)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.9]) == [1, 1]


def test_the_interval_of_a_mean_over_seeds_is_students():
    scores = [8.1, 6.9, 7.7, 9.4]
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    assert seed_margin(np.std(scores, ddof=1), 4) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize("mistakes", [0, 3])
def test_arms_that_agree_on_twenty_rows_may_differ_by_the_exact_bound(mistakes):
    losses = np.tile(100.0 * (np.arange(20) < mistakes), (5, 1))
    gain = paired_gain(losses, losses)
    exact = stats.binomtest(0, 20).proportion_ci().high
    assert (-gain.low, gain.high) == pytest.approx((100 * exact, 100 * exact), rel=0.1)


@pytest.mark.parametrize(("rows", "seed_noise"), [(100, 0.01), (3000, 0.04)])
def test_more_seeds_narrow_an_interval_as_much_as_was_said(rows, seed_noise):
    rng, said, found = np.random.default_rng(0), [], []
    for _ in range(10):
        control, arm = errors(rng, 2, 200, rows, seed_noise)
        few, many = paired_gain(control[:5], arm[:5]), paired_gain(control, arm)
        said.append(few.seed_share)
        found.append(1 - (many.high - many.low) / (few.high - few.low))
    assert np.mean(said) == pytest.approx(np.mean(found), abs=0.1)


def test_a_steady_gain_in_twenty_large_groups_is_found():
    control, arm = errors(np.random.default_rng(0), 10, 5, 4000, 0.01)
    assert paired_gain(control, arm, units=np.arange(4000) % 20).low > 0


def test_simulated_null_studies_seldom_give_a_verdict_and_their_intervals_cover():
    """The quick version of `python tests/simulated.py`."""
    worlds = [World("even", 60, 0), World("rare", 100, 0), World("lognormal", 200, 0)]
    verdicts, tested, familiar = np.mean([world.rates(60) for world in worlds], 0)
    assert verdicts <= 0.06 and 0.92 <= tested < 1 and familiar >= 0.92


def test_copies_of_a_test_row_do_not_narrow_the_interval():
    control, arm = errors(np.random.default_rng(0), 2, 5, 200, 0.02)
    copied = paired_gain(np.tile(control, 4), np.tile(arm, 4), units=np.tile(np.arange(200) * 3, 4))
    assert copied == pytest.approx(paired_gain(control, arm))
