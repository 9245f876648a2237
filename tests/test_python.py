"""`pretrain.run`, `compare` and `sweep` from Python and from a notebook."""

import inspect
import tempfile
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, same, shop, weights
from nbclient import NotebookClient

import pretrain
from pretrain.families.base import Family
from pretrain.families.dae import DenoisingAutoencoder
from pretrain.nets.blocks import Dense

SMALL = [key for key in BRIEF if "cache" not in key] + ["net.widths=[16]", "finetune.epochs=15"]


@pytest.fixture
def blobs():
    y = np.arange(300) % 3
    return np.random.default_rng(0).normal(size=(300, 5)) + 4 * np.eye(3, 5)[y], y


def test_a_call_trains_what_the_same_command_does(command, tmp_path):
    shop().to_csv("my shop, 1.csv", index=False)
    keys = {"family": "vae", "labels": np.int64(40), "out": tmp_path / "called", "report": False}
    nested = {"net": {"widths": (8, 4)}, "finetune.steps": 20, "data.ignore": ["poids é"]}
    result = pretrain.run(Path("my shop, 1.csv"), target="kind", overrides=nested, **keys)
    typed = ["net.widths=[8,4]", "finetune.steps=20", "data.ignore=poids é", "family=vae"]
    done = command("run", "data.path=my shop, 1.csv", "data.target=kind", "labels=40", *typed)
    assert same(weights(result.folder), weights(done.folder))
    assert result.test == done.result["test"]


@pytest.mark.parametrize("form", ["arrays", "tensors", "dataset", "frame"])
def test_data_in_memory_gives_a_model_and_leaves_no_file(form, blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    x, y = blobs
    tensors, frame = (torch.tensor(x), torch.tensor(y)), pd.DataFrame(x, columns=list("abcde"))
    data = {
        "arrays": (x, y),
        "tensors": tensors,
        "dataset": torch.utils.data.TensorDataset(*tensors),
        "frame": frame.assign(y=y),
    }[form]
    result = pretrain.run(data, target="y", overrides=SMALL)
    predicted = result.model.predict(frame if form == "frame" else x)["prediction"].astype(int)
    assert result.test["error"] < 10 and (predicted == y).mean() > 0.9
    assert "<table" in result._repr_html_()
    assert result.folder is None and not list(tmp_path.glob("*pretrain*"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_studies_return_their_tables_and_models_and_leave_no_file(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    x, y = blobs
    common = {"seeds": 1, "folds": 0, "workers": 1}
    arms = {"thin one": {"family": "ae", "family.tied": True}}
    study = pretrain.compare(
        blobs, arms=arms, baselines=False, labels=90, overrides=SMALL, **common
    )
    assert list(study.summary.arm) == ["none", "thin one"] and "90 labels" in study.verdict
    space = [*SMALL, "finetune.lr=1e-9,0.01"]
    search = pretrain.sweep(blobs, trials=2, measure="brier", overrides=space, **common)
    assert search.settings == {"finetune.lr": 0.01} and len(search.trials) == 2
    for result in (study, search):
        assert (result.best.predict(x)["prediction"].astype(int) == y).mean() > 0.9
        assert "<table" in result._repr_html_()
    assert not [path for path in tmp_path.rglob("*") if "matplotlib" not in str(path)]


def test_mistakes_raise(blobs):
    with pytest.raises(ValueError, match="did you mean family"):
        pretrain.run(blobs, famly="dae")
    with pytest.raises(ValueError, match="more than the 240 labelled"):
        pretrain.run(blobs, labels=1000)


def test_a_class_takes_its_ancestors_settings_and_an_edit_to_it_is_noticed(blobs):
    def family(weight_of_term):
        def term(batch):
            return {"own": weight_of_term * batch.x.new_ones(())}

        class Mine(DenoisingAutoencoder):
            class Settings(DenoisingAutoencoder.Settings):
                strength: float = 0.5

            def loss(self, batch):
                return super().loss(batch) | term(batch)

        return Mine

    class Doubled(Dense):
        def pre_activation(self, x):
            return 2 * super().pre_activation(x)

    keys = {"net": Doubled, "out": "run", "overrides": [*SMALL, "family.noise=0.1"]}
    result = pretrain.run(blobs, family=family(1), **keys)
    settings = result.record.stages[0].settings
    assert (settings["strength"], settings["noise"], settings["corruption"]) == (0.5, 0.1, "swap")
    assert isinstance(result.model.encoder[0], Doubled)
    assert pretrain.run(blobs, family=family(1), **keys).test == result.test
    with pytest.raises(ValueError, match="class Mine has changed"):
        pretrain.run(blobs, family=family(2), **keys)
    with pytest.raises(ValueError, match="a name twice"):
        pretrain.compare(blobs, families=[family(1), family(2)])


def test_few_frames_lie_between_compare_and_a_loss(blobs):
    stacks = []

    class Spy(Family):
        def loss(self, batch):
            stacks.append([frame.filename for frame in inspect.stack(0)])
            return {"size": self.span.blocks(batch.x).square().mean()}

    keys = {"seeds": 1, "folds": 0, "workers": 1, "labels": 30, "baselines": False}
    pretrain.compare(blobs, families=[Spy], overrides=SMALL, **keys)
    package = str(Path(pretrain.__file__).parent)
    # One of them is `compare` itself.
    assert sum(name.startswith(package) for name in stacks[0]) - 1 <= 12


NOTEBOOK = [
    """
import pretrain, torch
from sklearn.datasets import load_digits
from pretrain.families.base import Family

class TwoViews(Family):
    class Settings(Family.Settings):
        temperature: float = 0.2

    def loss(self, batch):
        a, b = (self.span.blocks(view).flatten(1).float() for view in batch.views(2))
        a, b = (torch.nn.functional.normalize(code - code.mean(0)) for code in (a, b))
        similarities = a @ b.T / self.settings.temperature
        partners = torch.arange(len(a), device=a.device)
        return {"contrast": torch.nn.functional.cross_entropy(similarities, partners)}
""",
    """
digits = load_digits()
short = {"layerwise.steps": 20, "finetune.steps": 100}
study = pretrain.compare(
    (digits.images, digits.target), families=[TwoViews], labels=100, seeds=2, workers=2,
    baselines=False, device="cpu", overrides=short,
)
study
""",
    """
assert list(study.summary.arm) == ["none", "TwoViews"] and not study.summary.failed.any()
assert (study.best.predict(digits.images).prediction.astype(int) == digits.target).mean() > 0.8
""",
]


def test_a_notebook_defines_a_family_compares_it_on_two_workers_and_predicts(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, NOTEBOOK)))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = notebook.cells[1].outputs[-1].data["text/html"]
    assert "TwoViews" in shown and "<table" in shown and "<img" in shown
    assert not list(tmp_path.iterdir())
