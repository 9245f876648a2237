"""What a released version saved still opens, and gives the same answers."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from released import read_member, unpack

import pretrain
from pretrain import cli

EXPECTED = json.loads(read_member("expected.json"))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("released"))


def assert_same(found, expected):
    if isinstance(expected, list):
        scale = max(1, np.abs(expected).max())
        # Whole pixels may round either way.
        tolerance = 1 if found.dtype.kind in "iu" else 1e-4 * scale
        np.testing.assert_allclose(found[:4].reshape(4, -1), expected, atol=tolerance)
        return
    for name, values in pd.DataFrame(**expected).items():
        if found[name].dtype.kind == "M":
            assert (found[name] - pd.to_datetime(values)).abs().max() <= pd.Timedelta(days=1)
        elif name == "percentile":
            # A tie with a training row may fall either way.
            np.testing.assert_allclose(found[name], values, atol=5)
        elif found[name].dtype.kind == "f":
            np.testing.assert_allclose(found[name], values.astype(float), rtol=1e-3, atol=1e-4)
        else:
            assert found[name].astype(str).tolist() == values.astype(str).tolist()


@pytest.mark.parametrize("run", EXPECTED)
def test_a_run_gives_the_same_answers(run, released):
    model, expected = pretrain.load(released / run), dict(EXPECTED[run])
    data = released / expected.pop("data")
    methods = {
        "predict": model.predict,
        "embed": model.embed,
        "embed_pretrained": lambda data: model.embed(data, pretrained=True),
        "outliers": model.outliers,
        "reconstruct": model.reconstruct,
    }
    assert {"embed", "outliers"} <= set(expected)
    for name, answer in expected.items():
        with warnings.catch_warnings(action="ignore"):
            assert_same(methods[name](data), answer)


@pytest.mark.parametrize(
    ("folder", "shown"),
    [
        ("vae-conv", "vae"),
        ("regression", "RMSE"),
        ("no-labels", "dae"),
        ("comparison", "pca"),
        ("regression-comparison", "RMSE"),
        ("sweep", "finetune.lr"),
        ("grid", "family.noise"),
    ],
)
def test_a_report_is_written_for_each_kind_of_folder(folder, shown, released):
    copy = shutil.copytree(released / folder, Path(folder))
    assert cli.main(["report", folder]) == 0
    assert shown in (copy / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("run", ["dae-dense", "vae-conv"])
def test_a_saved_config_is_replayed(run, released, command):
    done = command("run", "--config", str(released / run / "config.yaml"), "report=false")
    saved = json.loads((released / run / "result.json").read_text())
    assert [stage["steps"] for stage in done.result["stages"]] == [
        stage["steps"] for stage in saved["stages"]
    ]


def test_a_saved_encoder_is_fine_tuned(released, command):
    data = (f"data.path={released}/data/table.csv", "data.target=kind")
    done = command("run", f"init={released}/no-labels", *data, "report=false", "finetune.steps=5")
    assert list(done.result["seconds"]) == ["finetune"]
    assert pretrain.load(done.folder).classes == ["007", "None", "yes, NA"]
