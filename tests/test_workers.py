"""Results do not depend on where jobs run."""

import os
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch
from helpers import QUICK, read_csv, same, weights
from mishaps import STUDY, assert_same_study, fickle

from pretrain.config.compose import CONFIGS, Composer
from pretrain.config.study import WorkersConfig
from pretrain.execution import resources
from pretrain.execution.processes import Processes
from pretrain.execution.resources import Resources
from pretrain.execution.work import Progress, WorkItem


def settings(*overrides):
    return WorkersConfig.parse(Composer(CONFIGS / "workers.yaml").values(overrides))


@pytest.mark.parametrize("forks", [True, False], ids=["forked", "spawned"])
def test_two_workers_give_the_results_of_one(forks, command, monkeypatch):
    arguments = ("compare", *STUDY, *fickle(), f"baselines={forks}", "labels=20")
    one = command(*arguments, "workers=1")
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: not forks)
    two = command(*arguments, "workers=2")
    assert (one.status, two.status) == (0, 0)
    assert_same_study(one.folder, two.folder)
    orders = [[run["folder"] for run in read_csv(done.folder / "runs.csv")] for done in (one, two)]
    assert orders[0] == orders[1]


@pytest.mark.parametrize(
    ("workers", "threads", "gpus", "expected"),
    [
        ("auto", "auto", 0, (8, 1, ())),
        ("auto", 3, 0, (2, 3, ())),
        (2, "auto", 0, (2, 4, ())),
        (16, "auto", 0, (16, 1, ())),
        ("auto", "auto", 2, (2, 1, ("4", "6"))),
    ],
)
def test_workers_divide_the_cores_or_the_gpus(workers, threads, gpus, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    chosen = Resources.choose(settings(f"workers={workers}"), "auto", threads)
    assert (chosen.workers, chosen.threads, chosen.gpus) == expected


def test_auto_starts_no_more_workers_than_the_memory_holds(monkeypatch):
    monkeypatch.setattr(resources, "free_bytes", lambda: 3 * resources.WORKER_BYTES)
    assert Resources(settings(), 8, 1).fitting_workers() == 3
    assert Resources(settings("workers=8"), 8, 1).fitting_workers() == 8


def test_a_host_without_a_gpu_plans_for_nodes_that_have_one(digits):
    config = Composer(CONFIGS / "run.yaml").run([])
    planned = Resources(settings("launcher=slurm", "slurm.gpus=1"), 1, 1)
    assert planned.check(config, digits).net.block == "conv"
    assert (planned.assign(config).device, planned.assign(config).precision) == ("cuda", "auto")


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_limits_of_a_container_and_of_a_slurm_job_count(line, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"3:cpu:/job\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{5 * 2**20}\n")
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    assert resources.free_bytes() == 5 * 2**20
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "2")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert resources.free_bytes() == 4 * 2**20


@pytest.mark.parametrize("launcher", ["workers=2", "hydra/launcher=joblib"])
def test_a_grid_runs_elsewhere_and_resumes(launcher, command):
    family = fickle()
    grid = ("run", "-m", *QUICK, *family, "finetune.lr=0.01,0.02", "cache=true")
    first = command(*grid, launcher)
    assert "2 trained, 2 from the cache" in first.out
    alone = command("run", *QUICK, *family, "finetune.lr=0.02")
    assert same(weights(alone.folder), weights(first.folder / "1"))
    rows, kept = read_csv(first.folder / "runs.csv"), (first.folder / "0/result.json").stat()
    (first.folder / "1/result.json").unlink()
    assert "0 trained, 2 from the cache" in command(*grid, out=first.folder).out
    assert read_csv(first.folder / "runs.csv") == rows
    assert (first.folder / "0/result.json").stat().st_mtime_ns == kept.st_mtime_ns


def test_a_worker_whose_memory_grows_is_not_replaced():
    """Its replacement would find no slot, and wait for ever."""

    def grow(kept, _):
        kept.append(np.ones(2**25))
        # loky looks at a worker's memory once a second.
        time.sleep(0.6)
        return os.getpid()

    with closing(Processes(1, [], ())) as processes:
        *_, (_, worker) = processes.map([WorkItem("", 1, grow)] * 3, Progress())
        time.sleep(0.5)
        assert psutil.pid_exists(worker)
