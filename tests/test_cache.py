"""No stage is trained twice, and an interrupted one goes on to the same weights."""

import errno
import importlib
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from helpers import BRIEF, FAMILIES, QUICK, configure, run, same, train_in, weights

from pretrain.storage import cache
from pretrain.training import checkpoints, plan
from pretrain.training.job import Callback

CACHED = (*QUICK, "cache=true", "cache_dir=shelf")


@pytest.fixture
def hits(digits, tmp_path):
    """Run into the next numbered folder, and say which pretraining stages came from the cache."""
    folders = (tmp_path / str(number) for number in range(100))

    def each(*overrides, data=digits):
        # Composed anew, since the cache's folder is relative to this test's.
        configure.cache_clear()
        stages = run(data, next(folders), *CACHED, *overrides).result["stages"]
        return [stage["cached"] for stage in stages[:-1]]

    return each


def test_a_grid_over_depth_and_rate_trains_each_block_once(hits, tmp_path):
    grid = [
        (f"net.widths={[24, 20, 16, 12][:depth]}", f"finetune.lr={lr}")
        for depth in (1, 2, 3, 4)
        for lr in (0.001, 0.003, 0.01)
    ]
    found = [hit for settings in grid for hit in hits(*settings)]
    assert (len(found), found.count(False)) == (30, 4)
    assert not any(hits(*grid[-1], "cache=false"))
    for name in ("model", "pretrained", "reference"):
        assert same(weights(tmp_path / "11", name), weights(tmp_path / "12", name))
    assert (tmp_path / "11/curves.json").read_text() == (tmp_path / "12/curves.json").read_text()


@pytest.mark.parametrize("name", ["vae", "rbm", "ica", "kernel_pca", "embedding", "sparse_coding"])
def test_what_follows_a_hit_is_what_follows_a_miss(name, hits, tmp_path):
    hits(f"family={name}", "stages=[layerwise,finetune]", "net.widths=[24]")
    stages = "[layerwise,finetune]" if name == "kernel_pca" else "[layerwise,unrolled,finetune]"
    assert hits(f"family={name}", f"stages={stages}")[:2] == [True, False]
    hits(f"family={name}", f"stages={stages}", "cache=false")
    assert same(weights(tmp_path / "1"), weights(tmp_path / "2"))
    assert same(weights(tmp_path / "1", "pretrained"), weights(tmp_path / "2", "pretrained"))


def test_only_what_a_block_depends_on_makes_a_miss(hits, digits):
    hits()
    for change in ("labels=20", "finetune.batch_size=7", "hints.rotate=3", "unrolled.lr=1"):
        assert hits(change) == [True, True], change
    for change in ("net.widths=[24,8]", "net.activation=[relu,tanh]"):
        assert hits(change) == [True, False], change
    misses = ["seed=1", "family.noise=0.1", "family=ae", "layerwise.lr=0.01", "threads=2"]
    for change in (*misses, "layerwise.hints=true", "precision=bf16", "net.widths=[23,16]"):
        assert hits(change) == [False, False], change
    assert hits(data=digits.for_tuning()) == [False, False]


def test_an_edit_to_a_family_or_to_what_it_imports_is_a_miss(hits, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "from own_part import SIZE\nfrom pretrain.families.ae import Autoencoder\n"
    Path("own_family.py").write_text(source + "class Own(Autoencoder): pass\n")
    Path("own_part.py").write_text("SIZE = 1\n")

    def afresh():
        for name in ("own_family", "own_part"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return hits("family=ae", "family._target_=own_family.Own")[0]

    assert [afresh(), afresh()] == [False, True]
    Path("own_family.py").write_text(source + "class Own(Autoencoder): size = SIZE\n")
    assert not afresh()
    Path("own_part.py").write_text("SIZE = 22\n")
    assert not afresh()
    late = "def f():\n    import own_folder.late\nclass Own(Autoencoder): pass\n"
    Path("own_family.py").write_text(source + late)
    Path("own_folder").mkdir()
    for size in (1, 22):
        Path("own_folder/late.py").write_text(f"SIZE = {size}\n")
        assert [afresh(), afresh()] == [False, True]


def test_a_family_with_state_that_a_hit_would_lack_is_trained_again(hits, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("keeper.py").write_text(
        "from pretrain.families.ae import Autoencoder\n"
        "class Keeper(Autoencoder):\n    def prepare(self, rows): self.count = len(rows)\n"
    )
    for _ in range(2):
        assert hits("family=ae", "family._target_=keeper.Keeper") == [False, False]


def test_a_damaged_entry_is_trained_again(hits, tmp_path):
    hits()
    flipped, cut = Path("shelf").glob("*.stage")
    content = bytearray(flipped.read_bytes())
    content[-5] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:100])
    assert (hits(), hits()) == ([False, False], [True, True])
    assert same(weights(tmp_path / "0"), weights(tmp_path / "1"))


def test_the_entries_used_longest_ago_make_room(hits):
    def one(seed):
        return hits("net.widths=[24]", f"seed={seed}", "cache_gb=0.00003")[0]

    assert [one(seed) for seed in (0, 1, 0, 2, 0, 1)] == [False, False, True, False, True, False]
    assert sum(path.stat().st_size for path in Path("shelf").iterdir()) <= 30_000


def test_a_cache_that_cannot_be_written_costs_no_run(hits):
    Path("shelf").write_text("a file")
    assert hits() == hits() == [False, False]


def first_block_was_cached(data, folder):
    return run(data, folder, *CACHED, "layerwise.epochs=15").result["stages"][0]["cached"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_of_workers_that_need_one_block_only_one_trains_it(digits, tmp_path):
    with ProcessPoolExecutor(3, get_context("fork")) as pool:
        found = pool.map(first_block_was_cached, [digits] * 3, [tmp_path / n for n in "abc"])
        assert sorted(found) == [False, True, True]


class Interrupter(Callback):
    """Stops a run at the second check that it has not seen before."""

    def __init__(self):
        self.seen, self.new = set(), 0

    def record(self, place, step, values):
        self.new += (place, step) not in self.seen
        self.seen.add((place, step))
        if self.new == 2:
            self.new = 0
            raise KeyboardInterrupt


VARIANTS = [
    *([f"family={name}"] for name in FAMILIES),
    ["family=rbm", "family.persistent=true", "layerwise.optimizer=sgd"],
    ["family=embedding", "stages=[joint]", "net=conv", "net.widths=[4,4]"],
    ["family=none", "finetune.propagation=1", "finetune.consistency=1", "finetune.input_noise=0.1"],
    ["family=ae", "layerwise.patience=9", "finetune.patience=30", "layerwise.hints=true"],
]


@pytest.mark.parametrize("variant", VARIANTS, ids=" ".join)
def test_a_run_stopped_again_and_again_ends_with_the_same_weights(
    variant, digits, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoints.Checkpoint, "due", True)
    longer = ("layerwise.epochs=3", "unrolled.epochs=4", "finetune.epochs=55", "labels=30")
    settings = (*BRIEF, "net=mlp", "net.widths=[12]", *longer)
    replaced = {override.partition("=")[0] for override in variant}
    settings = (*(s for s in settings if s.partition("=")[0] not in replaced), *variant)
    run(digits, tmp_path / "whole", *settings)
    (folder := tmp_path / "broken").mkdir()
    config, interrupter, stops = plan.resolve(configure(*settings), digits), Interrupter(), 0
    while not (folder / "result.json").exists():
        try:
            train_in(folder, digits, config, interrupter)
        except KeyboardInterrupt:
            stops += 1
    assert stops
    for name in ("model", "pretrained"):
        assert same(weights(tmp_path / "whole", name), weights(folder, name))
    assert (folder / "curves.json").read_text() == (tmp_path / "whole/curves.json").read_text()
    assert not (folder / ".resume").exists()


def test_a_resumed_stage_takes_only_the_steps_that_are_left(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoint, "due", True)
    config = plan.resolve(configure(*QUICK, "family=none", "finetune.epochs=40"), digits)
    with pytest.raises(KeyboardInterrupt):
        train_in(tmp_path, digits, config, Interrupter())
    # A mark on the saved curve survives only if those steps are not taken again.
    (path,) = tmp_path.glob(".resume/*")
    saved = cache.read_state(path)
    saved.facts["curves"][0][0]["supervised"] = -1
    cache.write_state(path, cache.pack(saved))
    train_in(tmp_path, digits, config)
    curve = json.loads((tmp_path / "curves.json").read_text())["finetune"]
    assert [(point["step"], point["supervised"] < 0) for point in curve] == [
        (step, step == 25) for step in (25, 50, 75, 80)
    ]


def test_a_full_disk_loses_no_finished_stage(digits, tmp_path, monkeypatch):
    config, put = plan.resolve(configure(*QUICK), digits), cache.write_state

    def until_full(path, packed):
        if any(path.parent.glob("*.stage")):
            raise OSError(errno.ENOSPC, "No space left on device")
        put(path, packed)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(cache, "write_state", until_full)
        train_in(tmp_path, digits, config)
    (kept,) = tmp_path.glob(".resume/*")
    seconds = cache.read_state(kept).facts["seconds"]
    assert train_in(tmp_path, digits, config).result["stages"][0]["seconds"] == seconds
