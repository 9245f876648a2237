"""Every shipped experiment runs, briefly, with the digits standing in for its data."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from helpers import QUICK, read_csv, same, weights

import reproduce
from pretrain.config.compose import CONFIGS

EXPERIMENTS = {
    path.stem: yaml.safe_load(path.read_bytes()) for path in CONFIGS.glob("experiment/*")
}
SHORT = ["layerwise.epochs=0.3", "unrolled.epochs=0.3", "finetune.epochs=2", "threads=1"]
SHORT += ["data=digits", "device=cpu", "report=false"]
SHORT += ["finetune.calibrate=false", "layerwise.steps=null", "unrolled.steps=null"]
SHORT += ["finetune.steps=null"]
ADJUSTMENTS = {
    "vae": ["family.importance_samples=2"],
    "swwae": ["net.pool=[2,2,1,2,1]"],
    "socher2011": ["data.path=words.csv", "data.target=label", "data.text=text"],
}
SENTENCES = "text,label\n" + "".join(f"film {k} was fine,{'ab'[k % 2]}\n" for k in range(100))


@pytest.mark.parametrize("name", sorted(EXPERIMENTS))
def test_each_arm_runs_alone(name, command):
    own = ADJUSTMENTS.get(name, [])
    labels = [] if name in reproduce.UNSUPERVISED else ["labels=30"]
    Path("words.csv").write_text(SENTENCES)
    arms = list(EXPERIMENTS[name]["arms"])
    for arm in dict.fromkeys([arms[0], arms[-1]]):
        done = command("run", f"experiment={name}", f"arm={arm}", *SHORT, *labels, *own)
        assert done.status == 0, done.err
        assert done.result["test"]["rows"] == (20 if name == "socher2011" else 599)


def test_a_run_takes_the_first_arm_and_budget_unless_told_otherwise(command):
    def settings(*overrides):
        return yaml.safe_load(command("run", "--cfg", "experiment=swwae", *overrides).out)

    assert (settings()["labels"], settings()["stages"]) == (100, ["joint"])
    chosen = settings("arm=no L2M", "labels=1000")
    assert (chosen["labels"], chosen["family"]["mid_weight"]) == (1000, 0)
    assert settings("arm=no L2M", "family.mid_weight=3")["family"]["mid_weight"] == 3
    assert "choose one of joint, greedy" in command("run", "experiment=swwae", "arm=x").err


def test_steps_sets_the_length_whatever_the_budget(command):
    for labels in (30, 100):
        arguments = ("family=none", f"labels={labels}", "finetune.steps=7", "report=false")
        assert command("run", *arguments).result["stages"][0]["steps"] == 7


def test_the_script_tabulates_what_the_runs_scored(tmp_path, capsys):
    reproduce.main(["depth", "labels=30", "seeds=2", "workers=1", *SHORT, "--out", "o"])
    reproduce.main(["hinton2006", "seeds=2", *SHORT, "--out", "o"])
    lines = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line[:1] == "|"]
    (row,) = (r for r in read_csv(tmp_path / "o/depth/summary.csv") if r["arm"] == "relu 2")
    (shown,) = (line for line in lines if line[1] == "relu 2")
    assert (float(shown[2]), shown[6]) == (round(float(row["mean"]), 2), "none(relu 2)")
    assert float(shown[3]) == pytest.approx(float(row["sd"]), abs=0.01)
    assert (tmp_path / "o/depth/depth.png").exists()
    paths = tmp_path.glob("o/hinton2006/pca/*/result.json")
    mean = sum(json.loads(path.read_bytes())["test"]["squared_error"] for path in paths) / 2
    assert float(lines[-1][1]) == pytest.approx(mean, abs=0.01)


@pytest.mark.parametrize("arms", ["[a, b]", "{a: null}", "{a: [{family: dae}]}"])
def test_malformed_arms_get_one_line(arms, command, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/x.yaml").write_text(f"# @package _global_\narms: {arms}\n")
    done = command("run", "--config-dir", "mine", "experiment=x")
    assert (done.status, done.err.count("\n"), "arms" in done.err) == (2, 1, True)


def test_a_sweep_of_one_arm_prints_a_command_that_repeats_its_winner(command):
    arm = ("experiment=greedy_or_joint", "arm=joint", *QUICK)
    done = command("sweep", *arm, "trials=2", "seeds=1", "workers=1")
    printed = shlex.split(json.loads((done.folder / "best.json").read_text())["command"])
    again = command(*printed[1:])
    assert list(again.result["seconds"]) == ["joint"]
    assert same(weights(again.folder), weights(done.folder / "best"))
