"""From predictions to verdicts, their words and their files."""

import numpy as np
import pandas as pd
import pytest
from released import unpack
from sklearn import metrics

from pretrain.errors import UserError
from pretrain.studies.design import ArmRole, ArmRun, Choice, Design, ScoredRows
from pretrain.studies.measures import all_scores, choose_measure, reliability
from pretrain.studies.record import ComparisonRecord
from pretrain.studies.wording import number

ROLES = {"none": "control", "weak": "control", "linear": "baseline", "self-training": "baseline"}


def compared(levels, controls=(), seeds=5, rows=200, lost=None, seed_noise=0, **design):
    """A comparison in which each arm misses a wide-ranging target by about its level."""
    rng = np.random.default_rng(0)
    targets = rng.normal(0, 100, rows)
    arms, runs = {}, []
    for name, level in levels.items():
        role = ROLES.get(name, "pretrained")
        rivals = () if role == "control" else dict(controls).get(name, ("none",))
        arms[name] = ArmRole(role, rivals, slower=name == "slow")
        misses = level + rng.normal(0, 3, rows)
        for seed in range(seeds):
            predictions = targets + misses + rng.normal(0, seed_noise)
            run = ArmRun(name, 100, seed, predictions, seconds=1.5, notes=["one", "two"])
            failed = ArmRun(name, 100, seed, problem="it diverged")
            runs.append(failed if (name, seed) == lost else run)
    return ComparisonRecord.of(
        Design("${x}.csv", arms, "mae", len(runs), **design), ScoredRows(targets), runs
    )


def verdicts(record):
    return {row.arm: row.verdict for row in record.rows if row.verdict}


def words(record):
    return " ".join(record.paragraphs)


def test_verdicts_follow_the_sign_of_a_clear_gain_and_come_with_their_figures():
    record = compared({"none": 20, "best": 16, "better": 18, "equal": 20, "worse": 23})
    assert list(verdicts(record).values()) == ["helps", "helps", "unclear", "hurts"]
    none, best = record.rows[:2]
    assert best.gain == pytest.approx(none.mean - best.mean)
    assert best.measure_gain == pytest.approx(none.measure_mean - best.measure_mean)
    assert record.paragraphs[0] == (
        f"With 100 labels, pretraining helps. The mean absolute error of best is "
        f"{best.measure_mean:.2f} against {none.measure_mean:.2f} for none (gain "
        f"{best.measure_gain:.2f}, 95% interval {best.measure_ci_low:.2f} to "
        f"{best.measure_ci_high:.2f}); its RMSE is {best.mean:.2f} against {none.mean:.2f}. "
        "Also helping: better. Clearly worse than the control: worse."
    )
    assert record.paragraphs[1].startswith("Scored on 200 test rows, under 5 seeds.")


def test_an_arm_must_beat_its_best_control_and_is_told_against_that_one():
    controls = dict.fromkeys(["same", "middling", "good"], ("weak", "none"))
    record = compared({"none": 20, "weak": 30, "same": 30, "middling": 25, "good": 16}, controls)
    # Both `same` and `middling` trail `none`, which was trained in another way.
    assert verdicts(record) == {"same": "unclear", "middling": "unclear", "good": "helps"}
    good = record.rows[-1]
    assert (good.control, good.measure_control) == ("weak", "none")
    assert good.gain > 12 and 3 < good.measure_gain < 5 and "for none (gain" in words(record)
    assert "but not of a better control: middling." in words(record)


def test_an_arm_that_fine_tunes_more_slowly_than_its_control_is_not_said_to_hurt():
    record = compared({"none": 20, "slow": 25})
    assert verdicts(record) == {"slow": "unclear"}
    assert "a lower fine-tuning rate may be the cause: slow." in words(record)
    assert verdicts(compared({"none": 20, "slow": 15})) == {"slow": "helps"}


def test_beating_a_control_that_failed_is_no_evidence():
    record = compared({"none": 40, "middling": 30, "linear": 20})
    assert verdicts(record) == {"middling": "unclear"}
    assert "The control failed" in words(record)
    assert "not clearly of the linear model: middling" in words(record)
    assert verdicts(compared({"none": 40, "good": 15, "linear": 20})) == {"good": "helps"}
    sound = compared({"none": 20, "good": 15, "linear": 30})
    assert "The control failed" not in words(sound)


@pytest.mark.parametrize(("measure", "expected"), [("auto", "hurts"), ("error", "unclear")])
def test_always_answering_the_majority_never_helps(measure, expected):
    targets = (np.arange(2000) < 100).astype(int)
    control = np.isin(np.arange(2000), [*range(60), *range(100, 220)]).astype(int)
    answers = {"none": np.eye(2)[control], "lazy": np.eye(2)[0 * targets]}
    arms = {"none": ArmRole("control"), "lazy": ArmRole("pretrained", ("none",))}
    design = Design("rare", arms, choose_measure(measure, targets, ["no", "yes"], False), 6)
    runs = [ArmRun(arm, 100, seed, answers[arm]) for arm in arms for seed in range(3)]
    lazy = ComparisonRecord.of(design, ScoredRows(targets), runs).rows[1]
    assert lazy.ci_low > 0 and lazy.verdict == expected


def test_too_few_rows_do_not_read_like_no_gain():
    few = words(compared({"none": 20, "dae": 19}, rows=12))
    assert "too few test rows to tell" in few and "only more labelled test rows would" in few
    many = compared({"none": 20, "dae": 20}, rows=2000)
    assert "gains little or nothing" in words(many) and "seeds would" not in words(many)
    assert f"A gain above {many.rows[1].measure_ci_high:.2f} (" in words(many)
    unsteady = words(compared({"none": 20, "dae": 19}, seed_noise=4))
    assert "too few seeds to tell" in unsteady and "more seeds would narrow" in unsteady


def test_a_faultless_control_is_not_answered_with_a_call_for_more_labels():
    targets = np.arange(40) % 2
    arms = {"none": ArmRole("control"), "dae": ArmRole("pretrained", ("none",))}
    runs = [ArmRun(name, 40, seed, np.eye(2)[targets]) for name in arms for seed in range(2)]
    told = words(ComparisonRecord.of(Design("t", arms, "error", 4), ScoredRows(targets), runs))
    assert "already makes no mistake" in told and "too few" not in told


def test_the_same_labelled_rows_in_every_seed_are_owned_up_to():
    levels = {"none": 20, "dae": 15}
    assert "With these 100 labelled rows" in words(compared(levels, training_labels=100))
    assert "With 100 labels" in words(compared(levels, training_labels=5000))


@pytest.mark.parametrize(
    ("level", "told"),
    [(10, "better than none and dae"), (18, "better than none, and worse than dae")],
)
def test_self_training_gets_a_sentence_and_changes_no_verdict(level, told):
    record = compared({"none": 20, "dae": 16, "self-training": level})
    assert verdicts(record) == {"dae": "helps"} and told in words(record)
    assert record.rows[1].p_adjusted == compared({"none": 20, "dae": 16}).rows[1].p_adjusted


def test_one_seed_gives_no_interval_and_no_winner():
    record = compared({"none": 20, "dae": 5}, seeds=1)
    assert (record.rows[1].ci_low, record.rows[1].verdict) == (None, "unclear")
    assert "there is no verdict" in words(record) and "use seeds=5" in words(record)


@pytest.mark.parametrize(("lost", "verdict"), [("dae", "failed"), ("none", "unclear")])
def test_a_failed_run_is_never_dropped_from_a_mean(lost, verdict):
    record = compared({"none": 20, "dae": 5}, lost=(lost, 3))
    rows = {row.arm: row for row in record.rows}
    assert (rows[lost].mean, rows[lost].failed) == (None, 1)
    assert (rows["dae"].gain, rows["dae"].verdict) == (None, verdict)
    assert f"{lost} (1 run): failed: it diverged" in record.remarks()


def test_a_record_comes_back_from_its_folder_finished_or_not(tmp_path):
    levels = {"none": 40, "007": 30, "True": 9, "linear": 20}
    record = compared(levels, lost=("True", 1), folds=5, settings={"seeds": 5}, warnings=["w"])
    record.chosen = Choice("007", 100, "cross-validation")
    record.save(tmp_path)
    assert ComparisonRecord.load(tmp_path) == record
    assert "own score flatters it" in (tmp_path / "verdict.txt").read_text()

    begun = ComparisonRecord.of(record.design, ScoredRows(np.zeros(200)), record.runs[:7])
    begun.save(tmp_path)
    assert ComparisonRecord.load(tmp_path) == begun
    assert not begun.finished and not (tmp_path / "summary.csv").exists()


@pytest.mark.parametrize("name", ["comparison", "regression-comparison"])
def test_a_comparison_of_the_last_release_opens_finished_or_not(name, tmp_path):
    folder = unpack(tmp_path) / name
    record, summary = ComparisonRecord.load(folder), pd.read_csv(folder / "summary.csv")
    assert record.paragraphs == (folder / "verdict.txt").read_text().splitlines()
    assert [row.measure_mean for row in record.rows] == pytest.approx(summary["mean"].tolist())
    (folder / "verdict.txt").unlink()
    begun = ComparisonRecord.load(folder)
    assert not begun.finished
    assert {(row.arm, row.kind) for row in begun.rows} == set(
        zip(summary.arm, summary.kind, strict=True)
    )
    assert sorted(row.mean for row in begun.rows) == pytest.approx(sorted(summary["mean"]))


def test_scores_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    y = (rng.random(300) < 0.8).astype(int)
    p = np.clip(0.3 * y + rng.uniform(0, 0.7, 300), 0, 1)
    found, answers = all_scores(np.stack([1 - p, p], 1), y), p > 0.5
    assert found["error"] == pytest.approx(100 * metrics.zero_one_loss(y, answers))
    assert found["balanced_accuracy"] == pytest.approx(
        100 * metrics.balanced_accuracy_score(y, answers)
    )
    assert found["brier"] == pytest.approx(2 * metrics.brier_score_loss(y, p))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, p))
    assert found["f1"] == pytest.approx(metrics.f1_score(y, answers, pos_label=0))
    assert all_scores(p, y.astype(float)) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, p),
            "r2": metrics.r2_score(y, p),
            "mae": metrics.mean_absolute_error(y, p),
        }
    )


def test_overconfidence_alone_does_not_lose_on_the_brier_score():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (500, 3))
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    arms = {"none": ArmRole("control"), "sure": ArmRole("pretrained", ("none",))}
    runs = [
        ArmRun(arm, 100, seed, np.exp(k * logits) / np.exp(k * logits).sum(1, keepdims=True))
        for arm, k in (("none", 1), ("sure", 5))
        for seed in range(2)
    ]
    row = ComparisonRecord.of(Design("", arms, "brier", 4), ScoredRows(targets), runs).rows[1]
    assert row.measure_gain == pytest.approx(0, abs=1e-3)


def test_the_reliability_curve_shows_overstated_probabilities():
    rng = np.random.default_rng(0)
    stated = rng.uniform(0, 0.8, 20_000)
    targets = (rng.random(20_000) < stated / 2).astype(int)
    along, observed = np.array(reliability(np.stack([1 - stated, stated], 1), targets)).T
    assert len(along) == 10 and observed == pytest.approx(along / 2, abs=0.03)


def test_the_measure_suits_the_data():
    even, rare, classes = np.arange(100) % 2, (np.arange(100) < 10).astype(int), ["a", "b"]
    assert choose_measure("auto", even, classes, False) == "error"
    assert choose_measure("auto", rare, classes, False) == "balanced_error"
    assert choose_measure("auto", rare, classes, True) == "brier"
    assert choose_measure("auto", even, None, True) == "mae"
    with pytest.raises(UserError, match="measure=rmse cannot score classes"):
        choose_measure("rmse", even, classes, False)


def test_small_scores_can_be_told_apart():
    assert [number(value) for value in (0.116, 0.124, 0.5)] == ["0.116", "0.124", "0.500"]
    assert [number(0.4567, "+", like) for like in (0.5, 14.1, 67_465)] == ["+0.457", "+0.46", "+0"]
    assert number(-1.74e-14, like=17.69) == "0.00"
