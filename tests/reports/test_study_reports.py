import re
import shutil
import subprocess
import sys

import pytest
from helpers import BRIEF, QUICK, read_csv, shop
from pages import (
    HOSTILE,
    events,
    figures,
    finished_comparison,
    hyperparameters,
    lettering,
    page_text,
    sweep,
    unfinished_comparison,
)

from pretrain.reports.canvas import COLOURS, styled
from pretrain.reports.comparison_tables import full_table, paper_table
from pretrain.reports.content import Report
from pretrain.reports.notebook import comparison_html
from pretrain.reports.page import write_report


@pytest.fixture
def axes(monkeypatch):
    """Each figure's axes by its name, as they were saved."""
    drawn, add = {}, Report.add

    def keep(report, name, title, caption, canvas):
        drawn[name] = canvas.axes
        add(report, name, title, caption, canvas)

    monkeypatch.setattr(Report, "add", keep)
    return drawn


def test_a_comparison_shows_its_verdict_and_the_numbers_of_its_summary(command, axes):
    small = ("net=mlp", "net.widths=[16]", *BRIEF)
    folder = command(
        "compare", "families=ae,pca", "labels=20,40", "seeds=2", "baselines=false", *small
    ).folder
    assert write_report(folder) == []
    for paragraph in (folder / "verdict.txt").read_text().splitlines():
        assert paragraph in page_text(folder)
    assert figures(folder) - {"reliability"} == {
        "errors",
        "gains-20",
        "gains-40",
        "learning-20",
        "learning-40",
        "times",
    }

    summary = read_csv(folder / "summary.csv")
    for row, shown in zip(summary, read_csv(folder / "table.csv"), strict=True):
        assert (shown["Arm"], shown["Verdict"], shown["Gain"]) == (
            row["arm"],
            row["verdict"],
            row["gain"],
        )
        assert float(shown["Test error (%)"]) == pytest.approx(float(row["mean"]))
        assert float(shown["SD"]) == pytest.approx(float(row["sd"]))
    tried = [row for row in summary if row["labels"] == "40" and row["gain"]]
    for row, bar in zip(tried, axes["gains-40"].collections[-1].get_segments(), strict=True):
        assert bar[:, 0] == pytest.approx([float(row["ci_low"]), float(row["ci_high"])])
    for name in figures(folder):
        used = set(re.findall("#[0-9a-f]{6}", (folder / f"figures/{name}.svg").read_text()))
        assert used & set(COLOURS) == set(COLOURS[:2])

    last, entry = read_csv(folder / "runs.csv")[-1], "hparams/{arm}_labels-{labels}_seed-{seed}"
    assert hyperparameters(folder / entry.format(**last))["arm"] == last["arm"]
    (score,) = events(folder / entry.format(**last)).Scalars("test/error")
    assert score.value == pytest.approx(float(last["error"]))
    assert not list(folder.glob("runs/**/report.html"))


def test_an_unfinished_comparison_has_means_but_no_verdict_and_hides_no_failure(tmp_path, axes):
    scores = {("none", 30): [10, 14, 12], ("dae", 30): [7, 13], ("vae", 30): [1, None]}
    folder = unfinished_comparison(tmp_path / "study", scores)
    assert write_report(folder) == [f"vae (1 run): failed: {HOSTILE[0]}"]
    assert "There is no verdict yet. This comparison is unfinished, after 7 of 9" in page_text(
        folder
    )
    shown = [(row["Test error (%)"], row["Verdict"]) for row in read_csv(folder / "table.csv")]
    assert shown == [("12.0", ""), ("10.0", ""), ("", "failed")]
    assert axes["gains-30"].collections[0].get_offsets()[:, 0].tolist() == [3, 1]


def test_the_table_for_a_paper_has_arms_by_budgets_and_marks_the_best():
    record = finished_comparison()
    table = paper_table(record)
    assert table.columns[1:] == [
        f"{name}, {labels} labels" for name in ("Error (%)", "Brier score") for labels in (20, 40)
    ]
    assert table.bold == [(2, column) for column in (1, 2, 3, 4)]
    last = record.rows[-1]
    assert rf"\textbf{{{last.mean:.2f} $\pm$ {last.sd:.2f}}}" in table.latex()
    assert f"**{last.measure_mean:.3f} ± {last.measure_sd:.3f}**" in table.markdown()
    assert not re.search(r"\de-\d", full_table(record).markdown())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_latex_compiles_whatever_the_arms_are_called(tmp_path):
    record = finished_comparison([*HOSTILE[:3], r"a_b & 50% \ #{~é"])
    body = paper_table(record).latex() + full_table(record).latex()
    source = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + f"\n{body}"
    (tmp_path / "paper.tex").write_text(source + r"\end{document}", "utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"], check=True
    )
    assert (tmp_path / "paper.pdf").stat().st_size


def test_a_notebook_gets_the_verdict_table_and_figures_and_nothing_else(tmp_path):
    record = finished_comparison(HOSTILE[:2], budgets=[20])
    fragment = comparison_html(record)
    assert "pretraining helps" in fragment and "<table>" in fragment
    assert fragment.count("data:image/svg+xml") == 2
    assert not re.search("<(style|script|link|html|body)", fragment)
    assert not list(tmp_path.iterdir())


def test_a_cross_validated_comparison_shows_its_measure_and_reliability(tmp_path, axes):
    record = finished_comparison(budgets=[20])
    record.save(tmp_path)
    assert write_report(tmp_path) == []
    assert "Gain in Brier score over none" in lettering(tmp_path, "gains-20")
    assert axes["reliability"].lines[-1].get_xydata().tolist() == [
        list(point) for point in record.reliability["pca"]
    ]


def test_a_comparison_that_has_only_begun(tmp_path):
    folder = unfinished_comparison(tmp_path / "study", {}, data="${x}.csv")
    assert write_report(folder) == []
    assert "Does pretraining help on ${x}.csv?" in page_text(folder)
    assert "after 0 of 2 runs" in page_text(folder)


@pytest.mark.filterwarnings("error")
def test_twenty_arms_with_long_names_can_be_told_apart(tmp_path, axes):
    arms = ["none", *(f"{'W' * 57} {k}" for k in range(19))]
    scores = {(arm, n): [k + 9, k + 8] for n in (10, 100) for k, arm in enumerate(arms)}
    assert write_report(folder := unfinished_comparison(tmp_path / "study", scores)) == []
    assert len({(line.get_color(), line.get_marker()) for line in axes["errors"].lines}) == 20
    assert len({name for name in lettering(folder, "times") if "…" in name}) == 19
    for drawn in axes.values():
        drawn.figure.set_dpi(300)
        with styled():
            corners = drawn.figure.get_tightbbox().corners()
        assert all(drawn.figure.bbox_inches.contains(*corner) for corner in corners)


def test_a_sweep_shows_its_winner_and_no_pruned_trial_sets_a_record(tmp_path, axes):
    assert write_report(folder := sweep(tmp_path / "sweep")) == ["1 trial failed: it diverged"]
    assert (
        "Trial 3 is the best, with a validation error of 6.50%. Its test error is 7.25%."
        in page_text(folder)
    )
    assert axes["search"].lines[-1].get_ydata().tolist() == [9, 9, 6.5, 6.5]
    assert [axes[f"setting-{k}"].get_xscale() for k in (1, 2, 3)] == ["log", "linear", "linear"]
    assert "auto" not in lettering(folder, "setting-3")
    assert {"kind", "a", "b", "Validation error (%)"} <= set(lettering(folder, "setting-2"))
    assert hyperparameters(folder / "hparams/trial-4") == {"lr": 1e-4 * 81, "kind": "a", "depth": 2}


def test_an_unfinished_sweep_is_reported_without_torch(tmp_path):
    folder = sweep(tmp_path / "sweep", finished=False)
    script = (
        "import pathlib, sys; from pretrain.reports.page import write_report;"
        "write_report(pathlib.Path(sys.argv[1])); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, folder], check=True)
    assert "no winner yet, after 5 of 9 trials. Trial 3 is the best so far" in page_text(folder)


def test_a_grid_finished_or_not(command):
    folder = command("run", "-m", "family=dae", "family.noise=0.1,7,0.5", *QUICK).folder
    (refusal,) = write_report(folder)
    assert refusal.startswith("Job 1 refused")
    best = min(
        (j for j in read_csv(folder / "runs.csv") if j["error"]), key=lambda j: float(j["error"])
    )
    assert f"Job {best['job']} has the lowest test error" in page_text(folder)
    assert figures(folder) == {"scores", "learning"}
    assert hyperparameters(folder / "hparams/job-2")["family.noise"] == 0.5

    for name in ("runs.csv", "2/result.json"):
        (folder / name).unlink()
    write_report(folder)
    assert "This grid is unfinished." in page_text(folder)
    shown = [(row["Settings"], row["Status"]) for row in read_csv(folder / "table.csv")]
    assert shown == [("family.noise=0.1", "done"), ("family.noise=0.5", "unfinished")]


def test_a_grid_does_not_rank_scores_on_different_rows(command):
    shop().to_csv("shop.csv", index=False)
    table = ("data.path=shop.csv", "data.target=price", "data.test_share=0.1,0.3")
    folder = command("run", "-m", *table, *QUICK).folder
    write_report(folder)
    assert "2 of 2 jobs finished" in page_text(folder) and "lowest" not in page_text(folder)
