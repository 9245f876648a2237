import json
import shutil
import socket
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, FAMILIES, QUICK, configure, dataset, own_data, read_csv, run, shop
from pages import events, figures, hyperparameters, lettering, page_text
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.metrics import confusion_matrix

import pretrain
from pretrain.config.compose import from_yaml, to_yaml
from pretrain.data.load import load_data
from pretrain.errors import RunFailed, UserError
from pretrain.reports import exhibits, findings, predictions, probes, typical, units
from pretrain.reports.page import write_report
from pretrain.reports.subject import open_subject

NETS = {"mlp": ("net=mlp", "net.widths=[12,8]"), "conv": ("net=conv", "net.widths=[4,8]")}
USUAL = {"confusion", "reliability", "probe", "responses", "codes", "typical"}
OWN_FIGURES = {
    ("vae", "mlp"): ["Samples", "Latent grid"],
    ("swwae", "conv"): ["What and where"],
    ("sparse", "mlp"): ["The sparse code"],
    ("pca", "conv"): ["Spectrum"],
}


@pytest.fixture(scope="module")
def few(digits):
    train, test = digits.train.select(torch.arange(200)), digits.test.select(torch.arange(80))
    return replace(digits, train=train, test=test)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


def gaps(warnings):
    return [warning for warning in warnings if "left out" in warning or "leaves out" in warning]


def run_on_table(frame, folder, target, *overrides):
    path = folder.with_suffix(".csv")
    frame.to_csv(path, index=False)
    keys = [f"data.target={target}"] * bool(target)
    data = own_data(path, *keys)
    run(data, folder, f"data.path={path}", *keys, *QUICK, *overrides)
    return data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "net"), OWN_FIGURES)
def test_a_family_shows_its_own_figures(name, net, few, folder):
    run(few, folder, f"family={name}", *NETS[net], "labels=30", *BRIEF)
    assert not gaps(write_report(folder, few))
    assert figures(folder) >= USUAL
    assert all(title in page_text(folder) for title in OWN_FIGURES[name, net])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("net", NETS)
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_gives_a_report_what_it_asks_for(name, net, few, folder):
    """Only the parts that call the family, and without files, since drawing is slow."""
    run(few, folder, f"family={name}", *NETS[net], "labels=30", *BRIEF)
    subject, report = open_subject(folder, few, ()), mock.Mock()
    with subject.examined("test"):
        for part in (findings.reconstructions, exhibits.family_figures, typical.typical_rows):
            part(report, subject)
    assert report.add.call_args.args[0] == "typical"


def test_a_rebuild_gives_the_same_page_and_no_second_set_of_events(folder, pixels):
    digits = load_data(configure())
    result = run(digits, folder, "family=dae", *QUICK).result
    state = torch.get_rng_state()
    write_report(folder, digits)
    assert torch.equal(state, torch.get_rng_state())
    page, files = (folder / "report.html").read_bytes(), set(folder.rglob("*"))
    write_report(folder)
    assert (folder / "report.html").read_bytes() == page
    assert set(folder.rglob("*")) == files

    assert {"Input", "Corrupted", "Rebuilt"} == set(lettering(folder, "reconstructions"))
    assert "block 2: reconstruction" in lettering(folder, "losses-layerwise")
    assert float(read_csv(folder / "table.csv")[0]["Error (%)"]) == result["test"]["error"]
    with Image.open(folder / "figures/codes.png") as image:
        assert image.width == 1380 and len(image.getcolors(2**16)) > 10
    board = events(folder)
    assert set(board.Tags()["images"]) == {f"report/{name}" for name in figures(folder)}
    assert len(board.Images("report/codes")) == len(board.Scalars("test/error")) == 1
    assert hyperparameters(folder).items() >= {"labels": 50, "net.widths": "[24,16]"}.items()


def test_the_confusion_matrix_is_that_of_the_models_predictions(few, folder, monkeypatch):
    drawn, matrix = [], predictions._matrix
    monkeypatch.setattr(
        predictions, "_matrix", lambda *given: drawn.append(given) or matrix(*given)
    )
    run(few, folder, "family=none", *QUICK, "finetune.epochs=20")
    answers = pretrain.load(folder).run.network(few.test.rows.tensor()).argmax(1)
    expected = confusion_matrix(few.test.targets.long(), answers, labels=range(10))
    assert 0 < expected.trace() < expected.sum()
    write_report(folder, few)
    assert (drawn[0][0] == expected).all()


def test_the_probe_sees_no_label_beyond_the_budget(few, folder, monkeypatch):
    fitted, probe = [], probes.probe
    monkeypatch.setattr(probes, "probe", lambda *given: fitted.append(given) or probe(*given))
    run(few, folder, "family=ae", *QUICK, "labels=20", "seed=3")
    write_report(folder, few)
    budget, (x, targets, _) = few.labelled(20, seed=3), fitted[0]
    assert torch.equal(x, budget.rows.tensor().flatten(1))
    assert torch.equal(targets.argmax(1), budget.targets.long())
    assert "fitted on the run's 20 labelled training rows" in page_text(folder)


def test_dead_units_and_a_useless_model_are_called_out(few, folder):
    run(few, folder, "family=ae", *QUICK)
    state = load_file(folder / "model.safetensors")
    state["stack.1.linear.weight"][:12] = 0
    state["stack.1.linear.bias"][12:] = 100
    save_file(state, folder / "model.safetensors")
    result = json.loads((folder / "result.json").read_text())
    result.pop("checksums", None)
    result["test"]["error"] = result["test"]["majority_error"]
    (folder / "result.json").write_text(json.dumps(result))
    useless, dead = write_report(folder, few)
    assert "no better than always answering the majority class" in useless
    assert "Dead units: after fine-tuning, 12 of 16 in block 2." in dead
    assert useless in page_text(folder) and dead in page_text(folder)


def test_a_collapsed_vae_is_called_out(digits, folder):
    collapsing = ("family.kl_weight=1000", "unrolled.epochs=10", "unrolled.lr=0.02")
    run(digits, folder, "family=vae", *QUICK, *collapsing)
    assert any("collapsed" in warning for warning in write_report(folder, digits))


def test_a_table_has_column_errors_and_its_figures_outlive_its_data(folder):
    frame = shop()
    data = run_on_table(frame, folder, "price", "family=dae")
    assert not gaps(write_report(folder, data))
    drawn = figures(folder)
    assert {"residuals", "columns", "probe", "codes"} <= drawn and "filters" not in drawn
    assert {"poids é", "colour", "kind"} <= set(lettering(folder, "columns"))

    path = folder.with_suffix(".csv")
    changes = {
        "has changed": lambda: frame.assign(price=frame.price * 2).to_csv(path, index=False),
        path.name: path.unlink,
    }
    for reason, change in changes.items():
        change()
        assert reason in write_report(folder)[-1].partition("kept from an earlier report")[2]
        assert figures(folder) == drawn and "Least typical" in page_text(folder)
    shutil.rmtree(folder / "figures")
    assert gaps(write_report(folder))
    assert figures(folder) == {"residuals", "losses-layerwise", "losses-finetune"}


def test_unusual_rows_have_their_numbers_in_the_file_and_no_path_is_given_away(folder, tmp_path):
    frame = shop().assign(count=np.arange(300) % 7 * 1000)
    data = run_on_table(frame, folder, "kind", "family=ae")
    write_report(folder, data)
    sections = json.loads((folder / "figures/findings.json").read_text())["sections"]
    (table,) = sections[-1]["tables"]
    listed = pd.DataFrame(table["rows"], columns=table["columns"])
    # The header is row 1.
    rows = frame.iloc[listed.Row - 2]
    assert listed.price.tolist() == pytest.approx(rows.price.tolist(), rel=1e-4)
    assert listed["count"].tolist() == rows["count"].tolist()

    folder.with_suffix(".csv").unlink()
    assert any(str(tmp_path) in warning for warning in write_report(folder))
    for name in ("report.html", "events.out.tfevents.report", "figures/findings.json"):
        assert tmp_path.name.encode() not in (folder / name).read_bytes()


def test_a_report_expands_nothing_and_downloads_nothing(few, folder, monkeypatch):
    run(few, folder, "family=none", *QUICK)
    monkeypatch.setenv("PRIVATE", "a secret")
    monkeypatch.setattr(socket.socket, "connect", mock.Mock(side_effect=OSError))
    config = from_yaml(folder / "config.yaml")
    config["data"] |= {"name": "mnist", "root": "nowhere", "target": None}
    config["family"]["remark"] = "HERE"
    (folder / "config.yaml").write_text(to_yaml(config).replace("HERE", "${oc.env:PRIVATE}"))
    write_report(folder)
    assert "remark=${oc.env:PRIVATE}" in page_text(folder)
    del config["family"]["remark"]
    (folder / "config.yaml").write_text(to_yaml(config))
    assert "mnist" in gaps(write_report(folder))[0].lower()
    assert not socket.socket.connect.called


def test_an_untypical_row_shows_the_value_that_makes_it_so():
    frame = shop()
    frame.to_csv("shop.csv", index=False)
    inputs = own_data("shop.csv", "data.target=price").preprocessing
    values = torch.zeros(1, len(inputs.names), dtype=torch.float64)
    values[0, 0] = 9_999_999
    assert typical.table_cells(inputs, inputs(values))[0][0] == pytest.approx(9_999_999, rel=1e-4)


def test_codes_are_mapped_when_some_numeric_targets_are_blank(folder):
    frame = shop()
    frame["price"] = -frame.price.where(frame.index % 3 > 0)
    frame.to_csv("shop.csv", index=False)
    keys = ("data.target=price", "data.test_share=0")
    run(data := own_data("shop.csv", *keys), folder, "data.path=shop.csv", *keys, *QUICK)
    assert not gaps(write_report(folder, data)) and "codes" in figures(folder)


def test_a_run_without_labels_and_one_that_starts_from_it(folder, command):
    unlabelled = ("family=pca", "stages=[layerwise]", "labels=all")
    run_on_table(shop().drop(columns="kind"), folder, None, *unlabelled)
    assert not gaps(write_report(folder))
    assert "codes" in figures(folder) and "probe" not in figures(folder)
    shop(seed=1).to_csv("more.csv", index=False)
    later = command("run", f"init={folder}", "data.path=more.csv", "data.target=kind", *BRIEF)
    assert not gaps(write_report(later.folder))
    assert "confusion" in figures(later.folder)


@pytest.mark.filterwarnings("error")
def test_a_hundred_classes_and_more_columns(folder):
    values = np.random.default_rng(0).normal(size=(400, 120)).round(2)
    frame = pd.DataFrame(values).add_prefix("a column with a very long name indeed, number ")
    frame["y"] = [f"class {k % 100}" for k in range(400)]
    data = run_on_table(frame, folder, "y", "family=ae", "labels=100")
    assert not gaps(write_report(folder, data))
    assert "The worst 20 of 120 columns" in page_text(folder)
    assert len({name for name in lettering(folder, "columns") if "…" in name}) == 20
    assert "other classes" in lettering(folder, "codes")


def test_images_of_any_shape_and_range(folder):
    data = dataset(torch.randn(160, 2, 6, 120), torch.randn(160), test_rows=30)
    run(data, folder, "family=dae", "net=conv", "net.widths=[3]", "labels=20", *BRIEF)
    assert not gaps(write_report(folder, data))
    assert {"filters", "responses", "residuals"} <= figures(folder)


def test_a_figure_that_fails_costs_only_itself(few, folder, monkeypatch):
    run(few, folder, "family=none", *QUICK)
    monkeypatch.setattr(units, "filters", lambda *_: 1 / 0)
    assert gaps(write_report(folder, few)) == [
        "The report leaves out the filters: ZeroDivisionError: division by zero"
    ]
    assert figures(folder) >= USUAL


def test_a_folder_cannot_vouch_for_its_own_modules(few, folder, tmp_path, monkeypatch):
    run(few, folder, "family=none", *QUICK)
    (tmp_path / "stranger.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    text = (folder / "config.yaml").read_text().replace("pretrain.families.none", "stranger")
    (folder / "config.yaml").write_text(text.replace("imports: []", "imports: [stranger]"))
    assert "imports=stranger" in write_report(folder)[-1]
    assert not (tmp_path / "imported").exists()


def test_a_failed_run_and_an_unfinished_one(few, folder):
    with pytest.raises(RunFailed) as failure:
        run(few, folder, "family=vae", *QUICK, "unrolled.lr=1000", "unrolled.epochs=20")
    write_report(folder)
    assert "This run failed." in page_text(folder)
    assert str(failure.value)[1:] in page_text(folder)
    for name in ("result.json", "curves.json"):
        (folder / name).unlink()
    write_report(folder)
    assert "This run is unfinished." in page_text(folder)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "is not a folder"),
        ({"notes.txt": ""}, "holds no run, comparison, sweep or grid"),
        ({"config.yaml": "a: ["}, "config.yaml is damaged"),
        ({"config.yaml": "of: another program"}, "not from pretrain"),
        ({"study.yaml": "seeds: 1", "runs.csv": "a,b\n1,2"}, "not from pretrain"),
    ],
)
def test_anything_else_is_refused(files, message, folder):
    for name, text in (files or {}).items():
        folder.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with pytest.raises(UserError, match=message):
        write_report(folder)
    assert not (folder / "report.html").exists()
