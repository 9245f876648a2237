"""New rows that differ from the training rows: in spelling, in scale or in what they hold."""

import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tifffile
import torch
from helpers import BRIEF
from released import unpack
from sklearn.datasets import load_digits

import pretrain
from pretrain import cli
from pretrain.errors import UserError

TINY = ["net.widths=[16]", "finetune.candidates=[]", *BRIEF]
BYTES = (load_digits().images[:300] * 15.9).astype(np.uint8)


def orders(count, seed=0):
    """y is 2a + b, and `errors` is always 0."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(1, 9, (count, 2)).round(3), columns=["a", "b"])
    frame.insert(0, "order id", [f"{seed}{k:04}x" for k in range(count)])
    frame["port"], frame["errors"] = rng.choice(["tcp", "udp"], count), 0
    return frame.assign(y=2 * frame["a"] + frame["b"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    orders(300).to_csv(folder / "t.csv", index=False)
    keys = [f"data.path={folder}/t.csv", "data.target=y", *TINY, "finetune.epochs=40"]
    keys += ["finetune.input_noise=0", "finetune.dropout=0", "finetune.weight_decay=0"]
    assert cli.main(["run", *keys, "layerwise.epochs=25", f"out={folder}/run"]) == 0
    return folder / "run"


def test_decimal_commas_are_read_right_or_refused(run, command):
    Path("new.csv").write_text("a;b;port\n6,096;2,617;tcp\n")
    done = command("predict", f"model={run}", "data.path=new.csv", out="p.csv")
    if done.status:
        assert "data.decimal" in done.err
        command("predict", f"model={run}", "data.path=new.csv", "data.decimal=comma", out="p.csv")
    assert pd.read_csv("p.csv")["prediction"][0] == pytest.approx(14.8, abs=1)


def test_an_empty_row_keeps_its_place_and_ids_follow_the_result(run, command):
    Path("new.csv").write_text("Order ID,a,b,port\n007,1.5,1.5,tcp\n,,,\n009,8.5,8.5,udp\n")
    headers = {"predict": "prediction", "outliers": "score,percentile,columns", "embed": ",15"}
    for name, header in headers.items():
        assert command(name, f"model={run}", "data.path=new.csv", out=f"{name}.csv").status == 0
        lines = Path(f"{name}.csv").read_text().splitlines()
        assert lines[0].endswith(f"{header},Order ID")
        assert [line.rpartition(",")[2] for line in lines[1:]] == ["007", "", "009"]
    command("predict", f"model={run}", "data.path=new.csv", out="p.npy")
    assert np.load("p.npy")[[0, 2], 0] == pytest.approx([4.5, 25.5], abs=1.5)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (BYTES.reshape(-1, 64), BYTES.reshape(-1, 64) / 255),
        (BYTES, BYTES / 255),
        (BYTES / 255, BYTES),
        (BYTES / 255, (BYTES / 255 - 0.3) / 0.38),
        ((BYTES / 255 - 0.3) / 0.38, BYTES),
        (BYTES.astype(np.uint16) * 257, BYTES),
    ],
)
def test_rows_on_another_scale_are_refused_unless_the_user_insists(trained, given, command):
    np.save("x.npy", trained[:200])
    np.save("new.npy", given[200:])
    folder = command("run", "data.path=x.npy", *TINY).folder
    model, keys = pretrain.load(folder), (f"model={folder}", "data.path=new.npy")
    with warnings.catch_warnings(action="ignore"):
        assert len(model.embed(trained[200:])) == 100
    with warnings.catch_warnings(action="error"):
        model.embed(trained[:20])
        model.embed(trained[:1])
        assert model.outliers(given[200:])["score"].notna().all()
    refused = command("embed", *keys, out="c.npy")
    assert (refused.status, "check_scale=false" in refused.err) == (2, True)
    assert command("embed", *keys, "check_scale=false", out="c.npy").status == 0
    with pytest.warns(UserWarning, match="unlike the training"):
        model.embed(given[200:202])


def test_a_run_of_0_2_0_refuses_another_scale_too(tmp_path):
    folder = unpack(tmp_path)
    for run, data in (("dae-conv", "images.npz"), ("array", "rows.npz")):
        model, rows = pretrain.load(folder / run), np.load(folder / "new" / data)["X"]
        with warnings.catch_warnings(action="error"):
            model.predict(rows)
        with pytest.raises(UserError, match="another scale"):
            model.predict(rows / 255)
    dark = np.load(folder / "new/images.npz")["X"] // 30
    dark[:, 0, 0] = 255
    assert len(pretrain.load(folder / "dae-conv").predict(dark)) == 12


def test_a_column_or_a_few_rows_out_of_range_get_a_warning(run):
    model, new = pretrain.load(run), orders(40, seed=1)
    with pytest.warns(UserWarning, match="a runs from -9999 to 5000, and in training from 1"):
        model.predict(new[:3].assign(a=[5, 5000, -9999]))
    with pytest.warns(UserWarning, match="b runs from 0.00"):
        model.predict(new.assign(b=new["b"] / 1000))
    with warnings.catch_warnings(action="error"):
        # One row many times over, with one column varied, asks what that column does.
        model.predict(new.assign(b=1.1, port="tcp"))


def test_a_value_that_training_never_saw_is_an_outlier(run):
    new = orders(60, seed=1)
    new.loc[20:39, "port"], new.loc[40:, "errors"] = "never seen", 500
    with warnings.catch_warnings(action="ignore"):
        found = pretrain.load(run).outliers(new)
    assert found["percentile"][:20].median() < 80
    assert (found["percentile"][20:] == 100).all()
    assert found["columns"][20:].str.split("; ").str[0].tolist() == ["port"] * 20 + ["errors"] * 20


@pytest.mark.parametrize("key", ["target", "label_file"])
def test_the_runs_labels_are_never_replaced(key, command):
    np.save("x.npy", BYTES[:40])
    np.save("labels.npy", np.arange(40) % 2)
    folder = command("run", "data.path=x.npy", f"data.{key}=labels.npy", *TINY).folder
    assert command("embed", f"model={folder}", "data.path=x.npy", out="labels.npy").status == 2
    assert np.load("labels.npy").shape == (40,)


def test_onnx_agrees_with_predict_on_unix_times_and_holds_no_path(command):
    frame = orders(100)[["a", "y"]].assign(a=lambda frame: 1.7e9 + 100 * frame["a"])
    frame.to_csv("t.csv", index=False)
    folder = command("run", "data.path=t.csv", "data.target=y", *TINY, "finetune.epochs=20").folder
    assert "input: float64 (rows, 1)" in command("export", f"model={folder}", out="m.onnx").out
    session = onnxruntime.InferenceSession("m.onnx")
    found = session.run(["prediction"], {"input": frame[["a"]].to_numpy()})[0]
    np.testing.assert_allclose(found, pretrain.load(folder).predict(frame)["prediction"], atol=1e-3)
    content = Path("m.onnx").read_bytes()
    assert b".py" not in content
    assert str(Path.cwd()).encode() not in content


def test_a_time_with_a_zone_goes_into_a_sheet(run, command):
    seen = pd.Timestamp("2024-03-01 12:00", tz="Europe/Paris")
    orders(5).assign(seen=seen).to_parquet("new.parquet")
    assert command("reconstruct", f"model={run}", "data.path=new.parquet", out="r.xlsx").status == 0
    assert (
        pretrain.load(run).read("r.xlsx").inputs.text("seen").iloc[0] == "2024-03-01T12:00:00+01:00"
    )


def test_a_rebuilt_file_with_formula_like_names_is_read_again(command):
    frame = orders(40).rename(columns={"a": "=a"}).replace("tcp", "=tcp")
    frame.to_csv("t.csv", index=False)
    folder = command("run", "data.path=t.csv", "data.target=y", *TINY).folder
    command("reconstruct", f"model={folder}", "data.path=t.csv", "blanks_only=true", out="r.csv")
    assert "'=a" in Path("r.csv").read_text()
    model = pretrain.load(folder)
    pd.testing.assert_frame_equal(model.predict("r.csv"), model.predict("t.csv"))


def test_the_pretrained_codes_after_init_are_the_earlier_runs(run, command):
    orders(60, seed=2).to_csv("t.csv", index=False)
    folder = command("run", f"init={run}", "data.path=t.csv", "data.target=y", *BRIEF).folder
    earlier, model = pretrain.load(run).embed("t.csv", pretrained=True), pretrain.load(folder)
    np.testing.assert_array_equal(model.embed("t.csv", pretrained=True), earlier)
    assert not np.allclose(model.embed("t.csv"), earlier)


def test_a_model_works_whatever_state_torch_is_in(run):
    new, expected = orders(20, seed=1), pretrain.load(run).predict(orders(20, seed=1))
    torch.set_default_dtype(torch.float64)
    try:
        model = pretrain.load(run)
        with torch.autocast("cpu"):
            pd.testing.assert_frame_equal(model.predict(new), expected)
            assert len(model.outliers(new)) == len(model.reconstruct(new)) == 20
    finally:
        torch.set_default_dtype(torch.float32)


def test_signals_in_a_table_come_back_as_that_table():
    phases = np.random.default_rng(0).uniform(0, 6, (60, 1))
    frame = pd.DataFrame(np.sin(np.arange(16) / 3 + phases)).add_prefix("t")
    keys = [
        *TINY,
        "data.kind=signal",
        "data.task=none",
        "layerwise.epochs=100",
        "layerwise.lr=0.02",
    ]
    model, holed = pretrain.run(frame, overrides=keys).model, frame.assign(t5=np.nan, note="x")
    with pytest.warns(UserWarning, match="60 gaps"):
        filled = model.reconstruct(holed, blanks_only=True)
    pd.testing.assert_frame_equal(filled.drop(columns="t5"), holed.drop(columns="t5"))
    assert (filled["t5"] - frame["t5"]).abs().mean() < 0.5 * frame["t5"].abs().mean()


def test_deep_images_with_many_bands_come_back_as_tiff_files(command):
    pixels = np.random.default_rng(0).integers(4000, size=(12, 5, 8, 8), dtype=np.uint16)
    Path("bands").mkdir()
    for k, image in enumerate(pixels):
        tifffile.imwrite(f"bands/{k:02}.tif", image, photometric="minisblack")
    folder = command("run", "data.path=bands", *TINY).folder
    assert command("reconstruct", f"model={folder}", "data.path=bands", out="clean").status == 0
    expected = pretrain.load(folder).reconstruct("bands")[3]
    np.testing.assert_array_equal(tifffile.imread("clean/03.tif"), expected)
    assert 1000 < expected.mean() < 3000
