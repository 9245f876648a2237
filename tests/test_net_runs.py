"""Each kind of network in a whole run: it learns, and what it saves gives the same answers."""

import numpy as np
import pytest
import torch

import pretrain
from pretrain.inference.export import export_onnx

BRIEF = ["layerwise.steps=20", "finetune.steps=120", "finetune.calibrate=false", "hints=none"]


def waves(*shape):
    """Noisy waves along the last axis, at any phase. The class is one of three frequencies."""
    random = np.random.default_rng(0)
    y = random.integers(3, size=150)
    angles = (0.6 + 0.9 * y[:, None]) * np.arange(shape[-1]) + random.uniform(0, 7, (150, 1))
    wave = np.sin(angles).reshape(150, *[1] * (len(shape) - 1), -1)
    return (40 + wave + 0.3 * random.normal(size=(150, *shape))).astype(np.float32), y


def sentences():
    """The class is the order of two words, which only a pair of tokens can tell."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=150)
    fillers = random.choice(["today", "again", "here", "slowly", "twice", "now"], (150, 4))
    orders = ["dog bites", "bites dog"]
    return [f"{a} {b} {orders[k]} {c} {d}" for k, (a, b, c, d) in zip(y, fillers, strict=True)], y


def trained(data, *overrides, **keys):
    keys |= {"labels": 60, "threads": 1, "device": "cpu", "report": False}
    return pretrain.run(data, overrides=[*BRIEF, *overrides], **keys)


@pytest.mark.parametrize(
    ("data", "overrides"),
    [
        (waves(10, 10), ("net=resnet", "net.widths=[8,8]", "family=sparse")),
        (waves(10, 10), ("net=wide", "net.widths=[40,8]", "family=dae")),
        (waves(2, 30), ("data.kind=signal", "net.widths=[8,8]", "net.dilation=[1,2]")),
        (waves(2, 30), ("data.kind=signal", "net=resnet", "net.widths=[8]", "family=swwae")),
        (waves(2, 30), ("data.kind=signal", "net=wide", "net.widths=[8]", "family=kmeans")),
        (sentences(), ("net.widths=[16,8]",)),
    ],
    ids=["resnet", "wide", "conv signal", "resnet signal", "wide signal", "words"],
)
def test_it_learns_and_the_saved_model_agrees(data, overrides, tmp_path):
    result = trained(data, *overrides, out=tmp_path / "run")
    assert result.test["error"] < 15
    answers = pretrain.load(tmp_path / "run").predict(data[0])["prediction"].astype(int)
    assert (answers != data[1]).mean() < 0.15


def test_a_wide_control_has_the_same_whitening_and_random_atoms():
    ours, control = (
        trained(waves(10, 10), "net=wide", "net.widths=[8]", "family=kmeans", stages=stages)
        for stages in (["layerwise", "probe"], ["probe"])
    )
    [learned], [random] = (result.model.run.network.stack for result in (ours, control))
    assert torch.equal(learned.whitener, random.whitener)
    assert not torch.allclose(learned.atoms, random.atoms, atol=0.1)


def test_a_wide_stack_exports(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x, y = waves(10, 10)
    model = trained((x, y), "net=wide", "net.widths=[40,8]", "family=kmeans").model
    export_onnx(model.run, tmp_path / "wide.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "wide.onnx")
    probabilities = session.run(None, {"input": x[:, None]})[0]
    assert (probabilities.argmax(1) != y).mean() < 0.15
