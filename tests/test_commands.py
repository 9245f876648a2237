import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BRIEF, QUICK, read_csv, same, shop, weights
from PIL import Image
from released import unpack
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pretrain.config.compose import from_yaml, to_yaml
from pretrain.training import fit as fit_module

STUDY = (*QUICK, "seeds=2", "baselines=false")


def test_a_run_leaves_its_result_weights_and_scalars(command):
    done = command("run", *QUICK)
    assert done.status == 0
    result = done.result
    assert f"test error {result['test']['error']:.2f}%" in done.out
    assert (result["format"], result["labels"], result["device"]) == (1, 50, "cpu")
    assert list(result["seconds"]) == ["layerwise", "finetune"]
    assert "auto" not in json.dumps(result["stages"][0]["settings"]["corruption"])
    events = EventAccumulator(str(done.folder)).Reload()
    assert events.Scalars("test/error")[0].value == pytest.approx(result["test"]["error"])
    assert events.Scalars("layerwise_2/reconstruction")[-1].step == result["stages"][1]["steps"]


def test_the_saved_config_replays_the_run_from_a_moved_folder(command, tmp_path):
    first = command("run", *QUICK, "family=vae", "seed=3", "data.root=a ${b}, c")
    moved = shutil.move(first.folder, tmp_path / "moved (é)")
    second = command("run", "--config", str(moved / "config.yaml"))
    assert same(weights(moved), weights(second.folder))
    assert (moved / "config.yaml").read_text() == (second.folder / "config.yaml").read_text()


def test_saved_settings_come_back_as_they_were(tmp_path):
    values = {
        "names": ["1e3", "-1.5E2", "1_0", "007", "no", "null", "${x}", "\\${x}", "é"],
        "lr": 1e-5,
    }
    (tmp_path / "a.yaml").write_text(to_yaml(values), "utf-8")
    assert from_yaml(tmp_path / "a.yaml") == values


@pytest.mark.parametrize("name", ["a, b=(c) [d] é", "1.10", "it's ${x} & #1;", "[/bold]"])
def test_a_path_is_taken_as_typed(name, command, tmp_path):
    done = command("run", *QUICK, "family=none", out=name.replace("/", "_"))
    assert (tmp_path / done.folder / "result.json").exists()
    assert str(tmp_path / done.folder) in done.out


def test_an_earlier_result_is_never_overwritten(command):
    first = command("run", *QUICK)
    before = first.result
    assert command("run", *QUICK, "seed=1", out=first.folder).status == 2
    assert first.result == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run famly=dae", "unknown key famly; did you mean family?"),
        ("run family.nosie=0.1", "did you mean family.noise?"),
        ("run +typo=1", "unknown key typo"),
        ("run +finetune.typo=1", "unknown key finetune.typo"),
        ("run family=dea", "unknown family dea; choose from ae,"),
        ("run labels=few", "labels=few: should be a valid integer or 'all'"),
        ("run labels=10,20", "run -m"),
        ("run labels", "labels"),
        ("run net.widths=[1,", "cannot read net.widths=[1,"),
        ("run net.widths=[8,0]", "greater than 0"),
        ("run net.widths=[]", "at least 1"),
        ("run net.widths=[4,4,4,4,4,4]", "block 4: nothing is left"),
        ("run net=mlp net.widths=[9999999,9999999]", "use smaller net.widths"),
        ("run net.activation=[relu]", "1 values for 2 blocks"),
        ("run net.block=nowhere.Block", "cannot import nowhere.Block"),
        ("run labels=9", "below the number of classes; use at least 10"),
        ("run labels=10 finetune.patience=3", "early stopping leaves 8"),
        ("run labels=5000", "more than the 1198 labelled"),
        ("run stages=[finetune,layerwise]", "in the order"),
        ("run family=pca stages=[joint]", "closed form"),
        ("run finetune.freeze=3", "only 2 blocks"),
        ("run finetune.lr=nan", "finite"),
        ("run hints.flip=true", "data.flips=true"),
        ("run device=cuda:99", "not available"),
        ("run data.path=caf\udce9.csv", "is not UTF-8"),
        ("run finetune.effort=3 finetune.steps=9", "no effect beside finetune.steps"),
        ("run --config missing.yaml", "does not exist"),
        ("train", "invalid choice"),
        ("compare -m", "-m goes with run"),
        ("compare labels=100,5", "below the number of classes"),
        ("compare families=dae,dea", "unknown family dea"),
        ("compare families=ae family.noise=0.1", "no family in this comparison has it"),
        (
            "compare families=sparse family.penalty=kl",
            "sparse: layerwise, block 1: family.penalty=kl",
        ),
        ("compare stages=[layerwise]", "never scored"),
        ("compare +arms={a:['seed=3']}", "all arms share it"),
        ("compare +arms={none:['family=ae']}", "rename"),
        ("compare seeds=100000", "less than or equal to 1000"),
        ("run -m seed=range(0,100000)", "over 10,000 jobs"),
        ("compare folds=1", "folds=1"),
        ("compare folds=5", "its own test rows"),
        ("compare folds=5 trials=2", "use folds=0"),
        ("compare seeds=0", "greater than 0"),
        ("compare finetune.lr=0.1,0.2", "search with trials="),
        ("compare trials=2 score_on=validation", "need score_on=test"),
        ("compare workers=0", "greater than 0"),
        ("compare launcher=cloud", "'local' or 'slurm'"),
        ("run workers=2", "goes with run -m"),
        ("run -m hydra/launcher=joblib workers=2", "hydra.launcher keys"),
        ("sweep family.nosie=interval(0,1)", "did you mean family.noise?"),
        ("sweep seed=1,2", "seed cannot be searched"),
        ("sweep finetune.lr=tag(log,interval(0,1))", "above 0 on a log scale"),
        ("sweep +search={seed:3}", "is no range"),
        ("report", "not a folder"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2_before_any_training(arguments, message, command):
    done = command(*arguments.split())
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert not done.folder.exists()


@pytest.mark.parametrize("arguments", ["--help", "run famly=x", "compare +typo=1", "sweep x=1,2"])
def test_help_and_mistyped_keys_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pretrain", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 2)
    assert " pretrain.cli" in done.stderr
    assert " torch" not in done.stderr


def test_a_grid_finishes_its_valid_jobs_and_shows_every_error(command):
    done = command("run", "-m", *QUICK, "family.noise=0.1,2,0.3,loud", "report=true")
    assert (done.status, done.out.count("Job 3 refused")) == (2, 1)
    assert "Job 1 refused: layerwise, block 1: family.noise=2" in done.out
    assert "Job 3 refused: family.noise=loud" in done.out
    jobs = read_csv(done.folder / "runs.csv")
    assert [job["status"] for job in jobs] == ["done", "refused"] * 2
    assert jobs[2]["settings"] == "family.noise=0.3"
    alone = command("run", *QUICK, "family.noise=0.3")
    assert same(weights(alone.folder), weights(done.folder / "2"))


def test_a_comparison_pretrains_once_per_seed_and_summarises_its_runs(command, monkeypatch):
    seeds, pretrain = [], fit_module.pretrain

    def counted(model, config, *rest):
        if config.pretraining_stages:
            seeds.append(config.seed)
        pretrain(model, config, *rest)

    monkeypatch.setattr(fit_module, "pretrain", counted)
    done = command(
        "compare", *STUDY, "families=dae", "labels=20,50", "seed=4", "baselines=true", "workers=1"
    )
    assert (done.status, seeds) == (0, [4, 5])
    runs, summary = read_csv(done.folder / "runs.csv"), read_csv(done.folder / "summary.csv")
    assert [row["arm"] for row in summary] == ["none", "dae", "linear", "trees", "constant"] * 2
    means = {}
    for row in summary:
        key = row["arm"], row["labels"]
        errors = [float(run["error"]) for run in runs if (run["arm"], run["labels"]) == key]
        means[key] = sum(errors) / 2
        assert float(row["mean"]) == pytest.approx(means[key])
        assert float(row["gain"] or 0) == pytest.approx(means["none", row["labels"]] - means[key])
    assert max(means["linear", "50"], means["trees", "50"]) < 25
    assert "With 50 labels, " in done.out


def test_a_familys_setting_goes_to_the_arms_that_have_it(command):
    done = command("compare", *STUDY, "families=ae,dae", "family.noise=0.05", "seeds=1")
    result = json.loads((done.folder / "runs/dae/labels-50/seed-0/result.json").read_text())
    assert (done.status, result["stages"][0]["settings"]["noise"]) == (0, 0.05)


def test_a_failed_arm_is_shown_as_failed_and_the_others_finish(command):
    done = command(
        "compare", *STUDY, "+arms={wild:['family=vae','unrolled.lr=1000'],calm:['family=ae']}"
    )
    verdicts = {row["arm"]: row["verdict"] for row in read_csv(done.folder / "summary.csv")}
    assert done.status == 1
    assert verdicts["wild"] == "failed" != verdicts["calm"]
    assert "wild (2 runs): failed: training diverged" in done.out


def test_a_time_matched_control_gets_the_arms_time_as_steps(command):
    done = command("compare", *STUDY, "families=dae", "layerwise.epochs=5", "time_matched=true")
    runs = {run["arm"]: run for run in read_csv(done.folder / "runs.csv") if run["seed"] == "1"}

    def steps(arm):
        result = json.loads((done.folder / runs[arm]["folder"] / "result.json").read_text())
        return result["stages"][-1]["steps"]

    ratio = max(1, float(runs["dae"]["seconds"]) / float(runs["none"]["seconds"]))
    assert steps("none+time(dae)") == pytest.approx(ratio * steps("none"), rel=0.2, abs=1)
    assert read_csv(done.folder / "summary.csv")[1]["control"] == "none+time(dae)"


def test_a_grid_on_changed_data_is_refused_and_keeps_its_table(command):
    shop().to_csv("t.csv", index=False)
    grid = ("run", "-m", *QUICK, "data.path=t.csv", "data.target=kind", "finetune.lr=0.001,0.01")
    first = command(*grid)
    table = (first.folder / "runs.csv").read_text()
    shop(301).to_csv("t.csv", index=False)
    second = command(*grid, out=first.folder)
    assert (second.status, "the data has changed" in second.err) == (2, True)
    assert (first.folder / "runs.csv").read_text() == table


def test_an_old_config_takes_keys_that_are_newer_than_it(command, tmp_path):
    unpack(tmp_path)
    saved = tmp_path / "dae-conv/config.yaml"
    assert "cache: false" in command("run", "--cfg", "--config", str(saved), "cache=false").out
    assert "unknown key cash" in command("run", "--config", str(saved), "cash=false").err
    # It does not record which of its values followed from the number of labels.
    assert "followed from labels" in command("run", "--config", str(saved), "labels=12").err


@pytest.mark.parametrize("change", ["finetune.steps=37", "labels=120", "data.root=my files"])
def test_an_override_on_a_saved_config_does_what_it_does_on_the_command(change, command):
    brief = [key for key in QUICK if not key.startswith("finetune.epochs")] + ["finetune.steps=20"]
    saved = command("run", *brief).folder / "config.yaml"
    replayed, fresh = command("run", "--config", str(saved), change), command("run", *brief, change)
    assert same(weights(replayed.folder), weights(fresh.folder))
    configs = [from_yaml(done.folder / "config.yaml") for done in (replayed, fresh)]
    assert configs[0] == configs[1] != from_yaml(saved)


def test_a_saved_file_is_never_expanded(tmp_path):
    (tmp_path / "a.yaml").write_text("path: ${oc.env:HOME}")
    assert from_yaml(tmp_path / "a.yaml") == {"path": "${oc.env:HOME}"}
    (tmp_path / "a.yaml").write_text("a: &a [1]\nb: [*a, *a]")
    with pytest.raises(ValueError, match="aliases"):
        from_yaml(tmp_path / "a.yaml")


def test_a_runs_figures_do_not_become_images_to_train_on(command):
    for k in range(20):
        Path(f"photos/{k % 2}").mkdir(parents=True, exist_ok=True)
        Image.effect_noise((8, 8), 10 + k).save(f"photos/{k % 2}/{k}.png")
    arguments = ("run", "data.path=photos", *BRIEF, "report=true")
    assert [command(*arguments, out="photos/out").status for _ in range(2)] == [0, 0]


def test_a_run_does_not_wait_for_torchs_compiler_to_import(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "pretrain", "run", *BRIEF]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " torch.nn\n" in done.stderr
    assert "torch._dynamo" not in done.stderr
