import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def test_the_benchmark_gives_every_contender_the_same_steps(monkeypatch, tmp_path, capsys):
    import benchmark
    from benchmarks import images, machine, processes, race

    # Starting interpreters would take most of the time.
    monkeypatch.setattr(processes, "fresh_process", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(race, "find_spec", lambda name: name in ("torch", "sklearn"))
    monkeypatch.setitem(machine.SIDES, "cpu", 64)
    rng = np.random.default_rng(0)
    for part, rows in (("train", 40), ("t10k", 10)):
        images.write_images(
            tmp_path, part, rng.integers(256, size=(rows, 784)), np.arange(rows) % 10
        )

    options = "--rows rbm swwae --variants default --repeats 1 --epochs 2 --json out.json --root ."
    assert benchmark.main(options.split()) == 0
    lines = json.loads(Path("out.json").read_text())["lines"]
    assert [line["trials"][0]["steps"] for line in lines] == [2] * 4
    assert [line["rows"] for line in lines] == [72, 72, 80, 80]
    assert all(0 < line["error"] < 784 for line in lines)
    assert "| swwae | plain PyTorch | fp32 |" in capsys.readouterr().out
