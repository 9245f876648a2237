"""Reading a report back, and writing the records of studies that never ran."""

import html
import re
from xml.etree import ElementTree

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from pretrain.config.compose import to_yaml
from pretrain.folders import write_csv, write_json

HOSTILE = ["<script>alert(1)</script>", "[/bold]", "$x^$", "_猫 बिल्ली"]
SEARCH = {"lr": "tag(log, interval(1e-4, 1e-2))", "kind": "choice(a, b)", "depth": "range(1, 4)"}


def page_text(folder):
    body = (folder / "report.html").read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def figures(folder):
    """The names of those that the page shows."""
    return set(re.findall(r"figures/([\w-]+)", page_text(folder)))


def lettering(folder, name):
    tree = ElementTree.parse(folder / "figures" / f"{name}.svg")
    return [element.text for element in tree.findall(".//{*}text")]


def events(folder):
    return EventAccumulator(str(folder), {"images": 0, "scalars": 0}).Reload()


def hyperparameters(folder):
    content = events(folder).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    found = metadata.parse_session_start_info_plugin_data(content).hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in found.items()}


def unfinished_comparison(folder, scores, **settings):
    """`scores` has each seed's error, or None for a failure, by arm and budget."""
    folder.mkdir(exist_ok=True)
    usual = {"labels": sorted({n for _, n in scores}), "control": "none", "baselines": False}
    (folder / "study.yaml").write_text(to_yaml(usual | {"seeds": 3} | settings))
    lines = [
        {"arm": arm, "labels": labels, "seed": seed, "folder": ""}
        | ({"status": "failed", "problem": HOSTILE[0]} if error is None else {"status": "done"})
        | {"error": error, "seconds": error and 1.5}
        for (arm, labels), errors in scores.items()
        for seed, error in enumerate(errors)
    ]
    if lines:
        write_csv(folder / "runs.csv", lines)
    return folder


def sweep(folder, kinds=("a", "b"), finished=True):
    folder.mkdir(exist_ok=True)
    settings = {"measure": "validation error", "unit": "%", "data": "digits", "trials": 9}
    (folder / "sweep.yaml").write_text(to_yaml(settings | {"search": SEARCH}))
    outcomes = [("done", 9.0), ("failed", None), ("pruned", 2.0), ("done", 6.5), ("done", 7.0)]
    trials = [
        {"trial": k, "status": status, "score": score, "seconds": 1.0}
        | {"problem": "it diverged" * (status == "failed")}
        | {"lr": 1e-4 * 3**k, "kind": kinds[k % len(kinds)], "depth": 1 + k % 3}
        for k, (status, score) in enumerate(outcomes)
    ]
    trials[0]["depth"] = "auto"
    write_csv(folder / "trials.csv", trials)
    if finished:
        best = {"trial": 3, "settings": {key: trials[3][key] for key in SEARCH}}
        best |= {"command": "pretrain run depth=1", "validation": {"error": 6.5}}
        write_json(folder / "best.json", best | {"test": {"error": 7.25}})
    return folder
