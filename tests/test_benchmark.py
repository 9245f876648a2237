import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmark
from benchmarks import machine, processes, product, product_study, race, studies, work
from benchmarks.peers.plain_study import Comparison
from benchmarks.peers.stepping import Stepper
from benchmarks.work import Study


def write_idx(name, values):
    header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
    Path(f"{name}-idx{values.ndim}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())


def test_the_benchmark_gives_every_contender_the_same_steps(monkeypatch, capsys):
    # Starting interpreters would take most of the time.
    monkeypatch.setattr(processes, "fresh_process", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(race, "find_spec", lambda name: name in ("torch", "sklearn"))
    monkeypatch.setattr(race, "_time_to_error", lambda *_: None)
    monkeypatch.setattr(race, "WARM_UP_BATCHES", 1)
    monkeypatch.setattr(work, "MAPS", 4)
    monkeypatch.setitem(product.FAMILIES["swwae"], "net.widths", [4] * 3)
    monkeypatch.setitem(machine.SIDES, "cpu", 64)
    rng = np.random.default_rng(0)
    write_idx("train-images", rng.integers(256, size=(40, 28, 28)))
    write_idx("train-labels", np.arange(40) % 10)
    write_idx("t10k-images", rng.integers(256, size=(10, 28, 28)))

    options = "--rows rbm swwae --epochs 2 --json out.json --root ."
    assert benchmark.main(options.split()) == 0
    lines = json.loads(Path("out.json").read_text())["lines"]
    assert [line["trials"][0]["steps"] for line in lines] == [2] * 4
    assert [line["trials"][0]["rows"] for line in lines] == [72, 72, 80, 80]
    assert all(0 < line["error"] < 784 for line in lines)
    assert "| swwae | plain PyTorch | fp32 |" in capsys.readouterr().out


@pytest.mark.parametrize(("goal", "share"), [(3, 2**-1.5), (1, 1), (0.4, 2**1.5), (0.1, None)])
def test_the_time_to_an_error_is_that_of_a_training_which_reached_it(goal, share, tmp_path):
    def turn(_, share=1):
        return {"error": 1 / share, "seconds": 10 * share}

    found = race._time_to_error(race.Contender("", turn, trials=[turn(None)]), goal, tmp_path)
    assert (found and found["seconds"]) == (share and pytest.approx(10 * share))


def test_the_plain_comparison_trains_the_same_folds_and_candidates(monkeypatch):
    y = np.arange(400) % 2
    x = np.random.default_rng(0).normal(size=(400, 3)) + 2 * y[:, None]
    pd.DataFrame(x).assign(y=y).to_csv("t.csv", index=False)
    study = Study("s.npz", True, "cpu", 1, 8, 2, 2, folds=2, families=["dae"], budgets=[40])
    studies.write_data(study, Path("t.csv"), "y")
    plain = Comparison(study, Stepper).run()
    # Two blocks are pretrained. Each arm fine-tunes two candidates on both folds and on all labels.
    assert plain["steps"] == 2 * (2 * 6 + 2 * 2 * 8 * (1 + 1 + 2))
    monkeypatch.setitem(product_study.COMMON, "workers", 1)
    ours = product_study.compare(study, "fp32")
    assert max(plain["error"], ours["error"]) < 20
