"""`sweep`, and `compare trials=N`."""

import json
import shlex
from statistics import fmean

import pytest
import yaml
from helpers import BRIEF, FAMILIES, QUICK, read_csv, same, shop, weights

from pretrain.config.compose import CONFIGS, Composer
from pretrain.config.space import compose_sweep, split_space
from pretrain.data import load
from pretrain.training import plan

SWEEP = ("sweep", *QUICK, "seeds=2")


def trials(folder):
    return [row | {"seconds": None} for row in read_csv(folder / "trials.csv")]


def best(folder):
    return json.loads((folder / "best.json").read_text())


def test_the_winner_is_the_best_on_validation_rows_and_its_command_repeats_it(command):
    done = command(*SWEEP, "trials=5", "finetune.dropout=0.1", "data.root=it's a folder")
    rows, winner = trials(done.folder), best(done.folder)
    assert {row["status"] for row in rows} == {"done", "pruned"}
    assert "finetune.dropout" not in rows[0]
    assert (rows[0]["finetune.lr"], rows[0]["family.tied"]) == ("0.005", "auto")
    runs = done.folder.glob(f"trials/{winner['trial']}/*/result.json")
    errors = [json.loads(path.read_text())["validation"]["error"] for path in runs]
    lowest = min(float(row["score"]) for row in rows if row["status"] == "done")
    assert (len(errors), winner["validation"]) == (2, lowest)
    assert lowest == pytest.approx(fmean(errors))
    assert len(list(done.folder.glob("trials/*/seed-1"))) < 5
    assert [path.parent.name for path in done.folder.rglob("model.safetensors")] == ["best"]
    assert "239 validation labels, beside the 50" in done.out
    assert winner["command"] in done.out
    pasted = command(*shlex.split(winner["command"])[1:])
    assert same(weights(pasted.folder), weights(done.folder / "best"))
    assert pasted.result["test"]["error"] == winner["test"]["error"]


def test_workers_an_extension_and_the_test_labels_change_no_trial(command, monkeypatch):
    # The first trial takes a single step, so later ones must beat it.
    space = ("finetune.epochs=0.1", "finetune.epochs=interval(0.1,10)")
    search = (*SWEEP, "family=none", *space, "generation=4")
    whole = command(*search, "trials=10", "workers=2")
    digits = load.read_named("digits", None)
    shuffled = digits._replace(test=digits.test._replace(labels=digits.test.labels[::-1]))
    monkeypatch.setattr(load, "read_named", lambda *_: shuffled)
    parts = command(*search, "trials=1", "workers=1").folder
    for count in (6, 10):
        command(*search, f"trials={count}", "workers=1", out=parts)
    assert trials(parts) == trials(whole.folder)
    assert same(weights(parts / "best"), weights(whole.folder / "best"))
    assert best(parts)["test"] != best(whole.folder)["test"]
    assert best(parts)["trial"] and (parts / "former-best-1/model.safetensors").exists()


def test_failed_trials_are_recorded_and_a_finite_space_is_not_repeated(command):
    done = command(*SWEEP, "seeds=1", "family=vae", "unrolled.lr=0.003,1000,-1", "trials=9")
    rows = {row["unrolled.lr"]: row for row in trials(done.folder)}
    assert (done.status, len(trials(done.folder)), rows["0.003"]["trial"]) == (0, 3, "0")
    assert "diverged" in rows["1000"]["problem"]
    assert "greater than 0" in rows["-1"]["problem"]
    assert "1 done, 2 failed; the space has no other settings" in done.out
    hopeless = command(*SWEEP, "finetune.lr=-1,-2")
    assert hopeless.status == 1
    assert "no trial finished" in hopeless.err


def test_without_labels_the_squared_error_chooses(command):
    shop().to_csv("shop.csv", index=False)
    own = ("data.path=shop.csv", "net.widths=[8]", "layerwise.lr=1e-7,0.03", "seeds=1")
    done = command("sweep", *BRIEF, *own, "family=ae")
    assert best(done.folder)["settings"] == {"layerwise.lr": 0.03}
    assert "validation squared error" in done.out
    # That score would always choose the least noise.
    default = command("sweep", *BRIEF, *own[:2], "family=dae", "trials=1", "seeds=1")
    assert list(best(default.folder)["settings"]) == ["layerwise.lr"]


def test_a_comparison_gives_every_arm_the_same_trials_then_runs_the_winners(command):
    done = command("compare", *QUICK, "families=rbm", "trials=2", "seeds=1", "baselines=false")
    winners = read_csv(done.folder / "winners.csv")
    assert [row["arm"] for row in winners] == ["none", "none(rbm)", "rbm"]
    keys = {}
    for row in winners:
        rows = trials(done.folder / "search" / row["arm"] / "labels-50")
        keys[row["arm"]] = {key for key in rows[0] if "." in key}
        lowest = min(rows, key=lambda trial: float(trial["score"]))
        path = done.folder / "runs" / row["arm"] / "labels-50/seed-0/config.yaml"
        config = yaml.safe_load(path.read_text())
        assert (len(rows), config["score_on"]) == (2, "test")
        assert config["finetune"]["lr"] == float(lowest["finetune.lr"])
        assert (config["net"]["activation"] == "sigmoid") == (row["arm"] != "none")
    assert keys["none"] == keys["none(rbm)"]
    # Each searches the rate of its blocks.
    assert keys["none"] - keys["rbm"] == {"finetune.encoder_lr"}
    assert "finetune.encoder_share" in keys["rbm"]


def test_a_control_searches_the_rate_of_its_blocks_beside_a_typed_range(command):
    typed = ("families=dae", "finetune.lr=interval(0.001,0.01)", "trials=2", "seeds=1")
    done = command("compare", *QUICK, *typed, "baselines=false")
    control, arm = (trials(done.folder / "search" / name / "labels-50") for name in ("none", "dae"))
    assert [key for key in arm[0] if "." in key] == ["finetune.lr"]
    assert [key for key in control[0] if "." in key] == ["finetune.encoder_lr", "finetune.lr"]
    assert control[0]["finetune.encoder_lr"] == "auto" != control[1]["finetune.encoder_lr"]


@pytest.mark.parametrize("name", FAMILIES)
def test_both_ends_of_a_default_space_are_valid_settings(name, digits):
    tunable = compose_sweep(Composer(CONFIGS / "sweep.yaml"), [f"family={name}"])[2]
    assert "finetune.lr" in tunable.default
    for end in (0, -1):
        drawn = [
            d.override(list(d.choices or (d.low, d.high))[end]) for d in tunable.default.values()
        ]
        assert plan.resolve(tunable.configure(tuple(drawn)), digits).supervised_stage


def test_hydras_sweep_grammar_is_read():
    texts = ["a=range(2,5)", "b=range(0,9,4)", "c=[1,2],[3]", "d=int(interval(1,3))", "out=x,y"]
    fixed, space = split_space([*texts, "+e=choice(x,true)", "f=interval(1,3)"])
    assert fixed == ["out=x,y"]
    assert [(space[k].low, space[k].high, space[k].whole) for k in "adf"] == [
        (2, 4, True),
        (1, 3, True),
        (1, 3, False),
    ]
    assert [list(space[k].choices.values()) for k in "bc"] == [[0, 4, 8], [[1, 2], [3]]]
    assert [space["e"].override(text) for text in space["e"].choices] == ["+e=x", "+e=true"]
