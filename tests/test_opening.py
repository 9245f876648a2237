"""A run's folder is data: it may be damaged, or edited by anyone."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import BRIEF, shop

import pretrain
from pretrain import cli
from pretrain.errors import UserError
from pretrain.families.dae import DenoisingAutoencoder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opening")
    shop(60).to_csv(folder / "shop.csv", index=False)
    data = [f"data.path={folder}/shop.csv", "data.target=kind"]
    assert cli.main(["run", *data, "net.widths=[8,4]", *BRIEF, f"out={folder}/run"]) == 0
    return folder / "run"


def edited(run, name, change):
    """A copy with one file changed, and without the checksums that would give that away."""
    shutil.copytree(run, "run")
    for path, edit in ((name, change), ("result.json", lambda record: record.pop("checksums"))):
        content = (
            yaml.safe_load(Path("run", path).read_text(encoding="utf-8"))
            if path.endswith("yaml")
            else json.loads(Path("run", path).read_bytes())
        )
        edit(content)
        Path("run", path).write_text(json.dumps(content))
    return "run"


def test_a_new_process_needs_nothing_but_load(run):
    program = "import sys, pretrain; print(pretrain.load(sys.argv[1]).classes)"
    done = subprocess.run([sys.executable, "-c", program, run], capture_output=True, text=True)
    assert done.stdout.strip() == "['007', 'None', 'yes, NA']", done.stderr


def test_a_studys_folder_opens_as_its_best_run(run):
    shutil.copytree(run, "study/best")
    assert pretrain.load("study").predict(shop(9)).equals(pretrain.load(run).predict(shop(9)))


@pytest.mark.parametrize("name", ["model.safetensors", "pretrained.safetensors"])
def test_weights_with_zeros_at_their_end_are_refused(name, run):
    path = shutil.copytree(run, Path("run")) / name
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    with pytest.raises(UserError, match=f"{name} is missing, damaged"):
        pretrain.load("run")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.yaml", lambda c: c["net"].update(widths=[10**12, 4])),
        ("config.yaml", lambda c: c["net"].update(widths="auto")),
        ("config.yaml", lambda c: c["net"].update(dense=[4] * 5000)),
        ("preprocessing.json", lambda c: c["target"].update(outputs=10**12)),
        ("preprocessing.json", lambda c: c.update(classes=["a", "b"], target={"outputs": 2})),
        ("preprocessing.json", lambda c: c["inputs"]["scale"].pop()),
        (
            "preprocessing.json",
            lambda c: c.update(inputs={"kind": "image", "shape": [10**12, 1, 1], "scale": 1}),
        ),
    ],
)
def test_sizes_are_checked_against_the_weights_before_anything_is_built(name, change, run):
    with pytest.raises(UserError, match="damaged or not from pretrain") as refusal:
        pretrain.load(edited(run, name, change))
    assert "alloc" not in str(refusal.value)


def test_nothing_in_a_folder_is_interpolated(run, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    folder = edited(run, "config.yaml", lambda c: c["data"].update(path="/${oc.env:SECRET}.csv"))
    assert Path("/${oc.env:SECRET}.csv") in pretrain.load(folder).run.data_paths


def test_yaml_aliases_are_refused(run):
    path = shutil.copytree(run, Path("run")) / "config.yaml"
    path.write_text(path.read_text(encoding="utf-8") + "a: &a [1, 1]\nb: [*a, *a]\n", "utf-8")
    with pytest.raises(UserError, match=r"config.yaml is missing, damaged"):
        pretrain.load("run")


def test_a_class_from_a_notebook_opens_once_it_is_defined_again(run, monkeypatch):
    folder = edited(run, "config.yaml", lambda c: c["family"].update(_target_="__main__.Mine"))
    with pytest.raises(UserError, match=r"the class Mine.*define it again"):
        pretrain.load(folder)
    mine = type("Mine", (DenoisingAutoencoder,), {})
    monkeypatch.setattr(sys.modules["__main__"], "Mine", mine, raising=False)
    assert isinstance(pretrain.load(folder).run.pretrained.data_family, mine)


@pytest.mark.parametrize(
    "name",
    [
        "result.json",
        "config.yaml",
        "preprocessing.json",
        "model.safetensors",
        "pretrained.safetensors",
        "reference.safetensors",
    ],
)
@pytest.mark.parametrize("damage", [lambda content: content[:100], lambda _: b"[1]"])
def test_a_truncated_or_foreign_file_is_named(name, damage, run):
    path = shutil.copytree(run, Path("run")) / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=f"{name} is missing, damaged or not from pretrain"):
        pretrain.load("run")


def test_a_later_format_is_refused(run):
    path = shutil.copytree(run, Path("run")) / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="upgrade pretrain"):
        pretrain.load("run")


def test_loading_unpickles_nothing_and_imports_nothing_that_the_folder_names(
    run, monkeypatch, tmp_path
):
    for module, name in (
        (pickle, "load"),
        (pickle, "loads"),
        (pickle, "Unpickler"),
        (torch, "load"),
    ):
        monkeypatch.delattr(module, name)
    assert pretrain.load(run).classes == ["007", "None", "yes, NA"]
    Path("stranger.py").write_text("from pretrain.families.dae import DenoisingAutoencoder\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = shutil.copytree(run, Path("run")) / "config.yaml"
    path.write_text(path.read_text().replace("pretrain.families.dae", "stranger"))
    with pytest.raises(UserError, match="add imports=stranger"):
        pretrain.load("run")
    assert "stranger" not in sys.modules
    assert pretrain.load("run", imports=["stranger"]).classes
