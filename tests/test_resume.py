"""The same command with the same `out` goes on; any other is refused."""

import errno
import itertools
import json
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from helpers import BRIEF, QUICK, read_csv, same, shop, weights
from mishaps import STUDY, apart, assert_same_study, fickle
from released import unpack

from pretrain import cli
from pretrain.folders import locked, write_csv


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def test_a_finished_run_is_shown_again_and_not_touched(command):
    first = command("run", *QUICK, "report=true")
    before = snapshot(first.folder)
    again = command("run", *QUICK, "report=true", "cache=true", out=first.folder)
    assert (again.status, snapshot(first.folder)) == (0, before)
    assert f"test error {first.result['test']['error']:.2f}%" in again.out
    assert str(first.folder / "report.html") in again.out
    (first.folder / "report.html").unlink()
    assert cli.main(["report", str(first.folder)]) == 0
    assert (first.folder / "report.html").exists()


def test_a_command_goes_on_from_another_working_folder(command, monkeypatch):
    first = command("run", *QUICK)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    before = first.result
    again = command("run", *QUICK, out=first.folder)
    assert (again.status, again.result) == (0, before)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("run", "run finetune.dropout=0.1", "finetune.dropout=0.3, not 0.1"),
        ("run", "sweep", "holds a run"),
        ("run -m seed=0,1", "run -m seed=0,2", "jobs.1.seed=1, not 2"),
        ("compare family=dae seeds=1", "compare family=dae seeds=1 family.noise=0.1", "noise"),
        ("sweep trials=2 seeds=1", "sweep trials=1 seeds=1", "has 2 trials"),
    ],
)
def test_other_settings_are_refused_and_nothing_changes(first, second, message, command):
    folder = command(*first.split(), *QUICK).folder
    before = snapshot(folder)
    refused = command(*second.split(), *QUICK, out=folder)
    assert (refused.status, refused.err.count("\n"), snapshot(folder)) == (2, 1, before)
    assert message in refused.err


def test_changed_data_foreign_files_and_a_folder_in_use_are_refused(command, monkeypatch):
    monkeypatch.setattr("pretrain.studies.resume.LOCK_WAIT_SECONDS", 0)
    arguments = ("run", *BRIEF, "data.path=shop.csv", "data.target=kind", "net.widths=[8]")
    shop().to_csv("shop.csv", index=False)
    folder = command(*arguments).folder
    with locked(folder):
        assert "in use by another process" in command(*arguments, out=folder).err
    shop(seed=1).to_csv("shop.csv", index=False)
    assert "the data has changed" in command(*arguments, out=folder).err
    Path("notes").mkdir()
    Path("notes/config.yaml").write_text("mine")
    assert "is not empty" in command(*arguments, out="notes").err
    assert [path.name for path in Path("notes").iterdir()] == ["config.yaml"]


def killed_at_write(count):
    """SIGKILL just before a file takes its place, which leaves a partial one."""
    calls, replace = itertools.count(1), Path.replace

    def dying(path, target):
        if next(calls) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(path, target)

    return lambda: setattr(Path, "replace", dying)


@pytest.mark.parametrize(
    ("arguments", "writes"),
    [
        (("run", *QUICK), (1, 4, 5)),
        (("compare", *STUDY, "family=dae", "baselines=false", "workers=1"), (9, 30)),
        (("sweep", *QUICK, "trials=3", "seeds=2", "generation=2", "workers=1"), (20, 25)),
    ],
    ids=["run", "compare", "sweep"],
)
def test_kills_lose_no_finished_run_and_change_no_result(arguments, writes, command, tmp_path):
    whole, folder = command(*arguments).folder, tmp_path / "killed"
    finished = {}
    for count in writes:
        assert apart(*arguments, f"out={folder}", before=killed_at_write(count)) == -signal.SIGKILL
        finished = {p: p.stat().st_mtime_ns for p in folder.rglob("result.json")} | finished
    assert command(*arguments, out=folder).status == 0
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert not list(folder.rglob("*.partial"))
    models = [path.parent.relative_to(whole) for path in whole.rglob("model.safetensors")]
    assert models
    assert all(same(weights(whole / run), weights(folder / run)) for run in models)
    for path in (*whole.glob("summary.csv"), *whole.glob("best.json")):
        assert path.read_bytes() == (folder / path.name).read_bytes()


@pytest.mark.parametrize(
    ("mishap", "status", "reason"),
    [
        ("os.kill(int(os.environ['OWNER']), signal.SIGTERM); time.sleep(600)", 143, "terminated"),
        ("os.kill(int(os.environ['OWNER']), signal.SIGINT); time.sleep(600)", 130, "interrupted"),
        ("os._exit(1)", 1, "a worker died"),
        (f"raise OSError({errno.ENOSPC}, 'No space left on device')", 1, "No space left"),
    ],
    ids=["SIGTERM", "Ctrl-C", "crash", "full disk"],
)
def test_a_stop_prints_the_command_that_goes_on(mishap, status, reason):
    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    Path("mishap").write_text(mishap)
    arguments = ("compare", *QUICK, *fickle(), "seeds=1", "baselines=false", "workers=2")
    assert apart(*arguments, before=heed_ctrl_c) == status
    told, _, again = Path("stderr").read_text().splitlines()[-1].partition("; to go on: ")
    [folder] = Path("outputs").absolute().iterdir()
    assert reason in told
    assert shlex.split(again) == ["pretrain", *arguments, f"out={folder}"]
    assert cli.main(shlex.split(again)[1:]) == 0
    assert [run["status"] for run in read_csv(folder / "runs.csv")] == ["done", "done"]


def test_workers_end_with_a_killed_parent_and_the_threads_are_kept(command, tmp_path):
    arguments = ("compare", *STUDY, *fickle(), "baselines=false", "threads=auto")
    Path("mishap").write_text(
        "Path('worker').write_text(str(os.getpid()))\n"
        "os.kill(int(os.environ['OWNER']), signal.SIGKILL); time.sleep(600)"
    )
    assert apart(*arguments, "workers=2", "out=killed") == -signal.SIGKILL
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.get_num_threads", lambda: 2)
        # This waits for the lock that the sleeping worker held.
        assert command(*arguments, "workers=1", out="killed").status == 0
    worker = int(Path("worker").read_text())
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == "zombie"
    results = [json.loads(path.read_text()) for path in Path("killed").rglob("result.json")]
    assert {result["threads"] for result in results} == {1}


def test_damaged_records_are_computed_again_and_a_time_match_is_kept(command, tmp_path):
    arguments = ("compare", *STUDY, "family=dae", "seeds=1", "time_matched=true", "workers=1")
    folder = command(*arguments).folder
    intact = shutil.copytree(folder, tmp_path / "intact")
    for name in (
        "runs/dae/labels-20/seed-0/model.safetensors",
        "runs/none/labels-20/seed-0/result.json",
        "runs/none+time(dae)/labels-20/seed-0/losses.safetensors",
        "baselines/linear/labels-50/seed-0/result.json",
    ):
        (folder / name).write_bytes(b"")
    assert command(*arguments, out=folder).status == 0
    assert_same_study(intact, folder)


def test_a_deleted_or_overwritten_file_is_noticed_and_trained_again(command):
    first = command("run", *QUICK)
    path = first.folder / "model.safetensors"
    intact = path.read_bytes()
    for damage in (path.unlink, lambda: path.write_bytes(intact[:-64] + bytes(64))):
        damage()
        assert command("run", *QUICK, out=first.folder).status == 0
        assert path.read_bytes() == intact


def test_a_finished_comparison_takes_more_seeds_arms_and_budgets(command):
    common = ("compare", *QUICK, "baselines=false", "workers=1")
    larger = ("families=dae,pca", "seeds=2", "labels=20,50")
    folder = command(*common, "families=dae", "seeds=1", "labels=20").folder
    before = snapshot(folder / "runs")
    assert command(*common, *larger, out=folder).status == 0
    assert before.items() < snapshot(folder / "runs").items()
    assert_same_study(command(*common, *larger).folder, folder)
    # The first command still gives its own answer, and trains nothing.
    before = snapshot(folder / "runs")
    assert command(*common, "families=dae", "seeds=1", "labels=20", out=folder).status == 0
    assert (snapshot(folder / "runs"), len(read_csv(folder / "summary.csv"))) == (before, 2)
    assert "whiten" in command(*common, *larger, "family.whiten=true", out=folder).err


@pytest.mark.parametrize("name", ["run", "compare"])
def test_an_edited_family_is_refused_by_its_file(name, command):
    arguments = (name, *QUICK, *fickle(), *(["seeds=1", "workers=1"] if name == "compare" else []))
    folder = command(*arguments).folder
    with Path("mine/fickle.py").open("a") as file:
        file.write("Fickle.loss_measures_fit = False\n")
    del sys.modules["fickle"]
    refused = command(*arguments, out=folder)
    assert refused.status == 2 and "fickle.py has changed" in refused.err


@pytest.mark.parametrize("name", ["comparison", "sweep", "grid", "dae-conv"])
def test_a_finished_folder_of_0_2_0_shows_its_result_untouched(name, command, tmp_path):
    unpack(tmp_path)
    arguments = json.loads(Path("commands.json").read_text())[name].split()
    before = snapshot(tmp_path / name)
    shown = command(*arguments, out=tmp_path / name)
    assert (shown.err, snapshot(tmp_path / name)) == ("", before)
    assert "error" in shown.out
    assert command(*arguments, "finetune.steps=31", out=tmp_path / name).status == 2


def test_running_out_of_memory_is_unfinished_work_and_no_failure(command):
    Path("mishap").write_text("import torch; raise torch.OutOfMemoryError('no room')")
    arguments = ("sweep", *QUICK, *fickle(), "trials=1", "seeds=1", "workers=1")
    stopped = command(*arguments)
    assert stopped.status == 1 and "to go on" in stopped.err
    assert command(*arguments, out=stopped.folder).status == 0


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_that_cannot_lock_is_no_obstacle(code, command, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    assert command("run", *QUICK, "cache=true").result["status"] == "done"


def test_a_cell_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "a.csv", [{"settings": "+a=1", "gain": -1.5}])
    assert read_csv(tmp_path / "a.csv") == [{"settings": " +a=1", "gain": "-1.5"}]
