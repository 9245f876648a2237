"""Reading a report back, and writing the records of studies that never ran."""

import html
import itertools
import re
from xml.etree import ElementTree

import numpy as np
from scipy import special
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from pretrain.config.compose import to_yaml
from pretrain.folders import write_csv, write_json
from pretrain.studies.design import ArmRole, ArmRun, Design, ScoredRows
from pretrain.studies.record import ComparisonRecord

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


def unfinished_comparison(folder, scores, data="digits"):
    """`scores` has each seed's error, or None for a failure, by arm and budget."""
    folder.mkdir(exist_ok=True)
    arms = {arm: ArmRole("pretrained", ("none",)) for arm, _ in scores}
    runs = [
        ArmRun(arm, labels, seed, problem=HOSTILE[0])
        if error is None
        else ArmRun(arm, labels, seed, seconds=1.5, scores={"error": float(error)})
        for (arm, labels), errors in scores.items()
        for seed, error in enumerate(errors)
    ]
    design = Design(data, arms | {"none": ArmRole("control")}, "error", len(runs) + 2)
    ComparisonRecord(design, runs, []).save(folder)
    return folder


def finished_comparison(names=("ae", "pca"), budgets=(20, 40)):
    """Cross-validated, on two classes. Each arm is better than the one before it."""
    rng, targets = np.random.default_rng(0), np.arange(100) % 2
    arms = {"none": ArmRole("control")} | dict.fromkeys(names, ArmRole("pretrained", ("none",)))
    runs = []
    for (rank, arm), labels, seed in itertools.product(enumerate(arms), budgets, range(3)):
        logits = (1 + rank) * (targets - 0.5) + rng.normal(size=100)
        chances = special.expit(np.stack([-logits, logits], 1))
        runs.append(ArmRun(arm, labels, seed, chances, seconds=1, curve=[(25, 0.7), (50, 0.3)]))
    design = Design("digits", arms, "brier", len(runs), folds=5)
    return ComparisonRecord.of(design, ScoredRows(targets), runs)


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
