"""Using a saved run, from the command line and from Python."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import BRIEF, FAMILIES, QUICK, read_csv, same, shop, weights
from PIL import Image
from sklearn.metrics import roc_auc_score

import pretrain
from pretrain import cli
from pretrain.errors import UserError

SMALL = ["net.widths=[32,16]", "threads=1", "device=cpu", "report=false", "finetune.candidates=[]"]
AVERAGED = "finetune.candidates=[{dropout:0.1},{dropout:0.3}]"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Runs that have been moved, and whose training data is gone."""
    folder = tmp_path_factory.mktemp("saved")
    shop(600).to_csv(folder / "shop.csv", index=False)
    settings = {
        "classes": ["data.target=kind", "labels=60", AVERAGED, "finetune.effort=20"],
        "values": ["data.target=price", "data.ignore=kind", "family=vae", "family.latent=3"],
        "no target": ["data.ignore=kind"],
    }
    for name, own in settings.items():
        arguments = ["run", f"data.path={folder}/shop.csv", *SMALL, *own, f"out={folder}/first"]
        assert cli.main(arguments) == 0
        shutil.move(folder / "first", folder / name)
    (folder / "shop.csv").unlink()
    return folder


@pytest.fixture
def new():
    frame = shop(60, seed=1)
    frame.to_csv("new.csv", index=False)
    return frame


def test_predict_gives_labels_as_typed_with_probabilities(runs, new, command):
    assert command("predict", f"model={runs}/classes", "data.path=new.csv", out="p.csv").status == 0
    lines = read_csv(Path("p.csv"))
    assert [line["prediction"] for line in lines] == list(new["kind"])
    for line in lines:
        chances = {name: float(line[f"p({name})"]) for name in ("None", "007", "yes, NA")}
        assert sum(chances.values()) == pytest.approx(1, abs=1e-5)
        assert max(chances, key=chances.get) == line["prediction"]


def test_regression_answers_in_the_targets_units(runs, new):
    predicted = pretrain.load(runs / "values").predict("new.csv")["prediction"]
    assert np.sqrt(((predicted - new["price"]) ** 2).mean()) < 0.4 * new["price"].std()


def test_columns_are_found_by_name_and_a_missing_one_is_named(runs, new):
    model = pretrain.load(runs / "classes")
    shuffled = new[["colour", "poids é", "price"]].assign(extra=1).rename(columns=str.upper)
    pd.testing.assert_frame_equal(model.predict(shuffled), model.predict("new.csv"))
    with pytest.warns(UserWarning, match="colour: mauve"):
        unseen = model.predict(new.assign(colour="mauve"))
    pd.testing.assert_frame_equal(unseen, model.predict(new.assign(colour="")))
    with pytest.raises(UserError, match="no column poids é"):
        model.predict(new.drop(columns="poids é"))


def test_embed_gives_any_block_and_agrees_with_the_plain_encoder(runs, new, command):
    model = pretrain.load(runs / "values")
    for block, width in (("top", 16), (1, 32), ("latent", 3)):
        command("embed", f"model={runs}/values", "data.path=new.csv", f"block={block}", out="c.npy")
        assert np.load("c.npy").shape == (60, width)
        np.testing.assert_array_equal(np.load("c.npy"), model.embed(new, block))
    np.testing.assert_allclose(
        model.encoder(model.inputs(new)).detach(), model.embed(new), atol=1e-6
    )
    assert not np.allclose(model.embed(new, pretrained=True), model.embed(new))


def test_outliers_find_a_planted_row_and_blame_its_column(runs, new):
    new.loc[7, "poids é"] = 40
    found = pretrain.load(runs / "no target").outliers(new)
    assert found["score"].idxmax() == 7
    assert found["percentile"][7] == 100
    assert found["columns"][7].startswith("poids é; ")
    assert 35 < found["percentile"].median() < 65


def test_reconstruct_fills_blanks_and_keeps_the_files_form(runs, new, command):
    holed = new.copy()
    holed.loc[:19, "colour"], holed.loc[20:39, "poids é"] = "", np.nan
    holed.to_csv("holed.csv", index=False, sep=";", decimal=",")
    command(
        "reconstruct",
        f"model={runs}/no target",
        "data.path=holed.csv",
        "blanks_only=true",
        out="f.csv",
    )
    filled = pd.read_csv("f.csv", sep=";", decimal=",", keep_default_na=False, dtype={"kind": str})
    assert (filled["colour"] == new["colour"])[:20].mean() > 0.7
    assert (filled["poids é"] - new["poids é"])[20:40].abs().mean() < 0.4 * new["poids é"].std()
    pd.testing.assert_frame_equal(filled[40:], new[40:])


def test_samples_are_seeded_and_look_like_the_data(runs):
    model = pretrain.load(runs / "values")
    drawn = model.sample(300, seed=1)
    pd.testing.assert_frame_equal(drawn, model.sample(300, seed=1))
    assert not drawn.equals(model.sample(300, seed=2))
    weight = drawn.groupby("colour")["poids é"].mean()
    assert weight["red"] < weight["grün"] < weight["sky blue"]


def test_onnx_takes_raw_values_at_any_batch_size(runs, new, command):
    done = command("export", f"model={runs}/classes", out="m.onnx")
    assert "colour: the position, from 0, in ['grün', 'red', 'sky blue']" in done.out
    new.loc[0, "price"] = np.nan
    position = new["colour"].map(["grün", "red", "sky blue"].index)
    values = np.column_stack([new["price"], new["poids é"], position]).astype(np.float32)
    found = onnxruntime.InferenceSession("m.onnx").run(["probabilities"], {"input": values})[0]
    np.testing.assert_allclose(
        found, pretrain.load(runs / "classes").predict(new).iloc[:, 1:], atol=1e-5
    )


def test_init_finetunes_the_saved_stack_and_tests_only_on_rows_it_never_saw(runs, command):
    shop(600).to_csv("shop.csv", index=False)
    arguments = ("data.path=shop.csv", "data.target=kind", "labels=30", "finetune.freeze=1", *SMALL)
    done = command("run", f"init={runs}/no target", *arguments)
    assert list(done.result["seconds"]) == ["finetune"]
    assert same(weights(runs / "no target", "pretrained"), weights(done.folder), "stack.0.")
    before, after = (
        weights(run, "reference")["fingerprints"] for run in (runs / "no target", done.folder)
    )
    assert set(before.tolist()) == set(after.tolist())
    assert done.result["test"]["rows"] == 600 - len(before)
    assert done.result["test"]["error"] < 10


def test_a_group_that_the_init_run_saw_is_never_tested_on(command):
    shop(200).assign(ward=np.arange(200) % 10).to_csv("old.csv", index=False)
    shop(200, seed=1).assign(ward=np.arange(200) % 20).to_csv("new.csv", index=False)
    common = ("data.group=ward", "data.target=kind", *SMALL, *BRIEF)
    first = command("run", "data.path=old.csv", "data.test_share=0", *common).folder
    done = command("run", f"init={first}", "data.path=new.csv", "data.test_share=0.9", *common)
    assert done.result["test"]["rows"] == 100


def test_filling_blanks_leaves_every_other_cell_as_typed(runs, command):
    lines = ["price,poids é,colour,note", "$1500,0.10,mauve,+ve", ",5.00,sky blue,007"]
    Path("t.csv").write_text("\n".join(lines), encoding="utf-8")
    command(
        "reconstruct", f"model={runs}/no target", "data.path=t.csv", "blanks_only=true", out="f.csv"
    )
    written = Path("f.csv").read_text(encoding="utf-8").splitlines()
    price, _, rest = written[2].partition(",")
    assert [*written[:2], f",{rest}"] == lines
    assert float(price) > 3000


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("net", ["mlp", "conv"])
def test_every_family_reloads_and_finds_outliers(family, net, digits, command):
    done = command(
        "run", *QUICK, f"family={family}", f"net={net}", "layerwise.epochs=4", "unrolled.epochs=4"
    )
    model, pixels = pretrain.load(done.folder), digits.test.rows.values.numpy()
    wrong = model.predict(pixels)["prediction"].astype(int) != digits.test.targets.numpy()
    assert 100 * wrong.mean() == pytest.approx(done.result["test"]["error"])
    mixed = np.concatenate([pixels[:100], 16 - pixels[100:120]])
    scores = model.outliers(mixed)["score"]
    # An embedding learns to ignore differences, and 16 units of it separate oddities less well.
    least = 0.75 if (family, net) == ("embedding", "mlp") else 0.9
    assert roc_auc_score(np.arange(120) >= 100, scores) > least
    assert scores.equals(model.outliers(mixed)["score"])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_rebuilds_and_samples_or_says_that_it_cannot(family, new, command):
    run = command(
        "run", "data.path=new.csv", "data.target=kind", f"family={family}", *SMALL, *BRIEF
    )
    for arguments in (["reconstruct", "data.path=new.csv"], ["sample", "count=60"]):
        done = command(*arguments, f"model={run.folder}", out="rows.csv")
        if done.status:
            assert (done.status, done.err[:20]) == (2, "pretrain: this model")
        else:
            assert set(pd.read_csv("rows.csv")["colour"]) <= set(new["colour"])


@pytest.mark.parametrize(
    ("keys", "shape"),
    [
        (
            ["family=kernel_pca", "family.landmarks=8", "net.widths=[4]", "finetune.candidates=[]"],
            (5,),
        ),
        (["net=resnet", "net.widths=[4,8]"], (3, 8, 8)),
        (["net=wide", "net.widths=[8]", "layerwise.steps=null"], (3, 8, 8)),
        (["family=mae", "net.widths=[16]", "family.decoder_width=16"], (3, 8, 8)),
        (["data.kind=signal", "net.widths=[4]"], (2, 12)),
    ],
)
def test_every_kind_of_block_reloads_and_exports(keys, shape):
    y = np.arange(30) % 2
    x = (np.random.default_rng(0).random((30, *shape)).T + y).T.astype(np.float32)
    pretrain.run((x, y), overrides=[*BRIEF, *keys], out="run")
    model = pretrain.load("run")
    model.export("m.onnx")
    chances, codes = onnxruntime.InferenceSession("m.onnx").run(None, {"input": x})
    np.testing.assert_allclose(chances, model.predict(x).iloc[:, 1:], atol=1e-3)
    np.testing.assert_allclose(codes, model.embed(x), atol=1e-3)


def test_a_model_of_text_says_what_it_cannot_do():
    sentences = [f"{word} thing {k % 4} {k}" for k in range(20) for word in ("good", "bad")]
    model = pretrain.run((sentences, ["+", "-"] * 20), overrides=[*BRIEF, "net.widths=[8]"]).model
    assert model.embed(sentences).shape == (40, 8)
    assert model.outliers(sentences)["score"].notna().all()
    for action in (model.export, model.reconstruct):
        with pytest.raises(UserError, match="its network sees tokens"):
            action("m.onnx")


def test_images_come_back_in_the_form_they_came_in(command):
    pixels = (
        np.random.default_rng(0).integers(0, 256, (30, 1, 1, 3), np.uint8).repeat(6, 1).repeat(8, 2)
    )
    Path("d/sub").mkdir(parents=True)
    for k, image in enumerate(pixels):
        Image.fromarray(image).save(f"d/sub/{k:02}.png")
    run = command(
        "run", "data.path=d", *BRIEF, "family=ae", "layerwise.epochs=300", "layerwise.lr=0.02"
    ).folder
    rebuilt = pretrain.load(run).reconstruct(pixels)
    assert (rebuilt.shape, rebuilt.dtype) == (pixels.shape, np.uint8)
    assert np.abs(rebuilt - pixels.astype(float)).mean() < 20
    command("reconstruct", f"model={run}", "data.path=d", out="clean")
    np.testing.assert_array_equal(Image.open("clean/sub/03.png"), rebuilt[3])
    command("outliers", f"model={run}", "data.path=d", out="s.csv")
    assert read_csv(Path("s.csv"))[3]["file"] == "sub/03.png"
    with pytest.raises(UserError, match="another scale"):
        pretrain.load(run).embed(pixels / 255)


def test_a_tiny_table_with_a_rare_class_and_awkward_names(command):
    names = ["[/bold]", "=1+1", "<script>\x1b[2J"]
    pd.DataFrame({"x": np.arange(9) / 2, "y": [names[0]] * 4 + [names[1]] * 4 + [names[2]]}).to_csv(
        "t.csv"
    )
    done = command("run", "data.path=t.csv", "data.target=y", *SMALL)
    assert "[/bold]" in done.out
    assert "\x1b" not in done.out
    assert {"balanced_accuracy", "majority_error"} <= set(done.result["test"])
    command("predict", f"model={done.folder}", "data.path=t.csv", out="p.csv")
    assert read_csv(Path("p.csv"))[5]["prediction"] == "'=1+1"
    assert pretrain.load(done.folder).predict("t.csv")["prediction"][5] == "=1+1"


@pytest.mark.parametrize(
    ("arguments", "out", "message"),
    [
        (["predict", "model={}/no target", "data.path=new.csv"], "o.csv", "saw no labels"),
        (["sample", "model={}/classes"], "o.csv", "not generative"),
        (["sample", "model={}/values"], "o.npy", "has text"),
        (["embed", "model={}/classes", "data.path=new.csv", "block=3"], "o.npy", "blocks 1 to 2"),
        (["predict", "model={}/classes", "data.path=gone.csv"], "o.csv", "No such file"),
        (["predict", "model={}/classes", "data.path=new.csv"], "new.csv", "the input itself"),
        (["predict", "model={}/classes", "data.path=new.csv"], "o.doc", "must be a file ending"),
        (["predict", "model={}/classes"], "o.csv", "needs data.path"),
        (["predict", "model={}", "data.path=new.csv"], "o.csv", "not a finished run"),
        (["predict"], "o.csv", "needs model=RUN"),
        (["compare", "data.path=new.csv"], "o", "set data.target"),
        (["run", "data.path=new.csv", "data.target=knd"], "o", "is it kind?"),
        (
            ["run", "init={}/no target", "data.path=new.csv", "data.target=price"],
            "o",
            "is an input",
        ),
    ],
)
def test_a_mistake_gets_one_line(arguments, out, message, runs, new, command):
    before = Path("new.csv").read_bytes()
    done = command(*(argument.format(runs) for argument in arguments), out=out)
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert [path.name for path in Path().iterdir()] == ["new.csv"]
    assert Path("new.csv").read_bytes() == before
