"""Against a real Slurm: scripts/with-slurm scripts/with-env pytest tests/test_slurm.py"""

import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from helpers import QUICK, read_csv, shop
from mishaps import STUDY, apart, assert_same_study, fickle


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


# Only on a cluster of this one machine: no other could see the temporary folders.
pytestmark = pytest.mark.skipif(
    "SLURM_CONF" not in os.environ
    or slurm("sinfo", "--noheader", "--format=%N") != [socket.gethostname().split(".")[0]],
    reason="needs scripts/with-slurm",
)


@pytest.fixture
def prompt_requeues():
    """Slurm would hold a requeued job back for two minutes."""
    over = threading.Event()

    def release():
        held = []
        while not over.wait(0.5):
            for job in held:
                slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
            listed = slurm("squeue", "--noheader", "--array", "--format=%i:%r")
            held = [job.split(":")[0] for job in listed if job.endswith(":BeginTime")]

    threading.Thread(target=release, daemon=True).start()
    yield
    over.set()


def test_a_preemption_and_a_killed_submitter_change_no_result(command, tmp_path, prompt_requeues):
    arguments = ("compare", *STUDY, *fickle(), "baselines=false", "seeds=1")
    local = command(*arguments, "workers=1")
    Path("mishap").write_text(
        "os.kill(int(os.environ['OWNER']), signal.SIGKILL)\n"
        "os.kill(os.getpid(), signal.SIGUSR2); time.sleep(600)"
    )
    remote = (*arguments, "launcher=slurm", "slurm.partition=main")
    assert apart(*remote, "out=remote") == -signal.SIGKILL
    again = command(*remote, out="remote")
    assert again.status == 0
    assert "from an earlier command" in again.out
    assert_same_study(local.folder, tmp_path / "remote")
    logs = [path.read_text() for path in Path("remote/slurm").glob("*.out")]
    assert sorted(log.count("Starting with") for log in logs) == [1, 2]


@pytest.mark.parametrize("launcher", ["launcher=slurm", "hydra/launcher=submitit_slurm"])
def test_a_grid_runs_on_slurm(launcher, command):
    done = command("run", "-m", *QUICK, *fickle(), "labels=50,5", launcher)
    assert [job["status"] for job in read_csv(done.folder / "runs.csv")] == ["done", "refused"]


def test_a_grid_on_slurm_does_not_go_on_with_other_data(command, tmp_path):
    path, frame = tmp_path / "shop.csv", shop()
    frame.to_csv(path, index=False)
    grid = ("run", "-m", *QUICK, f"data.path={path}", "data.target=price", "seed=0,1")
    first = command(*grid, "workers=1")
    frame.assign(price=2 * frame.price).to_csv(path, index=False)
    again = command(*grid, "launcher=slurm", out=first.folder)
    assert (first.status, again.status) == (0, 2) and "the data has changed" in again.err


def test_a_refusal_by_slurm_is_one_line(command):
    done = command("compare", *STUDY, "family=dae", "launcher=slurm", "slurm.partition=nowhere")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert "nvalid partition" in done.err
