"""What needs a GPU, besides the families' contract. `pytest -k cuda` runs it all."""

import json

import pandas as pd
import pytest
import torch
from fitting import fitted
from helpers import BRIEF, FAMILIES, configure, run, same, shop, train_in, weights

from pretrain.data import rows
from pretrain.data.load import load_corpus
from pretrain.training import checkpoints, step
from pretrain.training.job import Callback

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

LONGER = ["layerwise.epochs=3", "unrolled.epochs=3", "finetune.epochs=30", "labels=64"]
ON_GPU = [*BRIEF, *LONGER, "device=cuda", "precision=fp32", "net.widths=[16,16]"]
VARIANTS = [
    *([f"family={name}"] for name in FAMILIES),
    ["family=dae", "layerwise.clip=0.5", "finetune.clip=0.5"],
    ["family=dae", "stages=[layerwise,probe,finetune]"],
    ["family=dae", "net=mlp", "layerwise.optimizer=sgd", "layerwise.l2=0.01"],
    ["family=rbm", "family.persistent=true"],
    ["family=sparse", "family.penalty=topk"],
    ["family=embedding", "stages=[joint]"],
    ["family=none", "finetune.propagation=1", "finetune.consistency=1", "hints.elastic=0.01"],
]


def last_losses(folder):
    curves = json.loads((folder / "curves.json").read_text())
    return [value for curve in curves.values() if curve for value in curve[-1].values()]


@pytest.mark.parametrize("variant", VARIANTS, ids=" ".join)
def test_a_replayed_step_trains_as_an_eager_one_does(variant, digits, tmp_path, monkeypatch):
    recorded, record = [], step.ReplayedStep._record
    monkeypatch.setattr(step.ReplayedStep, "_record", lambda *a: recorded.append(record(*a)))
    run(digits, tmp_path / "eager", *ON_GPU, *variant, "graphs=false")
    assert not recorded
    run(digits, tmp_path / "replayed", *ON_GPU, *variant, "graphs=true")
    assert recorded
    # Both draw the same noise, but a GPU's sums are not in a fixed order.
    expected = pytest.approx(last_losses(tmp_path / "eager"), rel=0.02, abs=1e-3)
    assert last_losses(tmp_path / "replayed") == expected


def test_a_run_resumes_on_a_gpu(digits, tmp_path, monkeypatch):
    class Stop(Callback):
        def record(self, stage, step, values):
            if step == 200:
                raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoint, "due", True)
    settings = (*ON_GPU, "net=mlp", "finetune.epochs=150")
    config = configure(*settings)
    with pytest.raises(KeyboardInterrupt):
        train_in(tmp_path, digits, config, Stop())
    train_in(tmp_path, digits, config)
    run(digits, tmp_path / "whole", *settings)
    assert same(weights(tmp_path), weights(tmp_path / "whole"))


@pytest.mark.parametrize("family", ["dae", "embedding"])
@pytest.mark.parametrize("share", [0, 0.25], ids=["on the host", "on the device"])
def test_a_table_trains_on_a_gpu_and_predicts_anywhere(family, share, command, monkeypatch):
    monkeypatch.setattr(rows, "GPU_SHARE", share)
    shop().to_csv("t.csv", index=False)
    settings = (*ON_GPU, "layerwise.epochs=10", "unrolled.epochs=10", "report=true")
    settings += ("finetune.epochs=150", "net.widths=[32,32]")
    done = command("run", "data.path=t.csv", "data.target=kind", f"family={family}", *settings)
    assert done.result["test"]["error"] < 10
    answers = []
    for device in ("cpu", "cuda"):
        arguments = (f"model={done.folder}", "data.path=t.csv", f"device={device}")
        assert command("outliers", *arguments, out="scores.csv").status == 0
        command("predict", *arguments, out=f"{device}.csv")
        answers.append(pd.read_csv(f"{device}.csv")["prediction"].tolist())
    assert answers[0] == answers[1]


@pytest.mark.parametrize("option", ["finetune.consistency=0", "finetune.consistency=1"])
def test_replayed_stacks_of_replicates_train_as_eager_ones_do(option, monkeypatch):
    shop().to_csv("t.csv", index=False)
    settings = ("data.path=t.csv", "data.target=kind", "family=none", option, *ON_GPU)
    settings += ("finetune.calibrate=true", "finetune.epochs=100")
    data = load_corpus(configure(*settings).data).holdout()
    replayed = fitted(data, *settings, "graphs=true")
    monkeypatch.setattr(step, "MIN_REPLAYED_STEPS", 10**6)
    eager = fitted(data, *settings, "graphs=true")
    assert replayed.scores["error"] < 10
    torch.testing.assert_close(replayed.outputs, eager.outputs, atol=0.02, rtol=0)
