"""A run's report: its scores and losses from its records, and what its model learned."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from pretrain.errors import one_line
from pretrain.folders import write_json
from pretrain.reports import charts
from pretrain.reports.canvas import look
from pretrain.reports.content import FIGURES, Entry, Report, Section, capitalised, counted
from pretrain.reports.records import (
    MEASURES,
    Record,
    data_name,
    flattened,
    network_name,
    read_mapping,
)
from pretrain.reports.tables import Table, as_text
from pretrain.studies.verdict import number
from pretrain.training.stage_id import StageId

if TYPE_CHECKING:
    from pretrain.data.dataset import Dataset

# What was found with the model and its data, kept for when either is no longer at hand.
FINDINGS = f"{FIGURES}/findings.json"
SCORE_NAMES = {
    "error": "Error (%)",
    "balanced_accuracy": "Balanced accuracy (%)",
    "majority_error": "Majority-class error (%)",
    "rmse": "RMSE",
    "r2": "R²",
    "constant_rmse": "RMSE of the mean",
}
# For each measure, the score of the simplest answer, and that answer.
RIVALS = {
    "error": ("majority_error", "always answering the majority class"),
    "rmse": ("constant_rmse", "always answering the mean"),
}


def score_name(key: str) -> str:
    return SCORE_NAMES.get(key) or capitalised(key.replace("_", " "))


def describe_run(report: Report, data: "Dataset | None", imports: Sequence[str]) -> None:
    config = read_mapping(report.folder / "config.yaml")
    result = read_mapping(report.folder / "result.json")
    # A class's name, as words.
    family = re.sub("(?<=[a-z])(?=[A-Z])", " ", config["family"]["_target_"].rpartition(".")[2])
    report.kind, report.title = "run", f"{family} on {data_name(config)}"
    split, stages = config["score_on"], result.get("stages", [])
    report.warnings += [f"{_place(stage)}: {note}" for stage in stages for note in stage["notes"]]
    if result.get("status") == "done":
        _answer(report, result, split)
        _findings(report, data, imports)
        # The scores are among the events of training already.
        seconds = {"seconds": sum(result["seconds"].values())}
        report.entries["."] = Entry(flattened(config), seconds)
    elif result:
        report.answers = [f"This run failed. {capitalised(result['error'])}"]
    else:
        report.answers = ["This run is unfinished. It is still training, or was interrupted."]

    training = report.begin("Training")
    curves = read_mapping(report.folder / "curves.json")
    for name in dict.fromkeys(stage["stage"] for stage in stages):
        with report.attempt(f"the losses of {name}"):
            _losses(report, name, curves)
    if stages:
        training.tables.append(_stages(stages))
    report.begin("Scores")
    if scores := result.get(split):
        line = {"Labels": result["labels"]} | {score_name(key): v for key, v in scores.items()}
        report.add_results(Table.of([line], f"On {split} rows."))
    report.begin("Settings").facts = _settings(config, result)


def _place(stage: Record) -> str:
    return str(StageId(stage["stage"], stage["block"]))


def _answer(report: Report, result: Record, split: str) -> None:
    scores = result.get(split, {})
    key = next((key for key in RIVALS if key in scores), None)
    if key is None:
        listed = ", ".join(
            f"{k.replace('_', ' ')} {as_text(v)}" for k, v in scores.items() if k != "rows"
        )
        scored = f"On {split} rows: {listed}." if listed else "There were no rows to score it on."
        report.answers = [f"Trained with {counted(result['labels'], 'label')}. {scored}"]
        return
    (name, unit), (rival, answer) = MEASURES[key], RIVALS[key]
    own, simplest = (f"{number(scores[k])}{unit}" for k in (key, rival))
    report.answers = [
        f"With {counted(result['labels'], 'label')}, the {split} {name} is {own}. "
        f"{capitalised(answer)} would give {simplest}."
    ]
    report.details = ["One run cannot tell whether pretraining helped; pretrain compare can."]
    if scores[key] >= scores[rival]:
        report.warnings.append(
            f"The model is no better than {answer}: its {split} {name} is {own} against {simplest}."
        )


def _findings(report: Report, data: "Dataset | None", imports: Sequence[str]) -> None:
    # Here, so that a study's report does not import torch.
    from pretrain.reports.findings import describe_model
    from pretrain.reports.subject import open_subject

    found = Report(report.folder)
    try:
        subject = open_subject(report.folder, data, imports)
    except Exception as error:
        _recall(found)
        lead = "are kept from an earlier report" if found.figures else "are left out"
        found.warnings.append(f"The figures of the model {lead}: {one_line(error)}")
    else:
        describe_model(found, subject)
        if found.figures:
            sections = list(map(asdict, found.sections))
            write_json(report.folder / FINDINGS, {"sections": sections, "warnings": found.warnings})
    report.sections += found.sections
    report.warnings += found.warnings


def _recall(found: Report) -> None:
    with found.attempt("its earlier figures"):
        saved = read_mapping(found.folder / FINDINGS)
        found.sections = TypeAdapter(list[Section]).validate_python(saved.get("sections", []))
        found.warnings = list(map(str, saved.get("warnings", [])))
    for section in found.sections:
        section.figures = [f for f in section.figures if found.path(f, "svg").is_file()]


def _losses(report: Report, stage: str, curves: Record) -> None:
    """One figure for a stage: a colour for each block, and dashes for each further term."""
    places = {
        key.partition("_")[2]: c for key, c in curves.items() if key.partition("_")[0] == stage
    }
    drawn, looks = {}, {}
    for index, (block, points) in enumerate(places.items()):
        terms = dict.fromkeys(term for point in points for term in point if term != "step")
        for order, term in enumerate(terms):
            name = f"block {block}: " * bool(block) + term.replace("_", " ")
            known = [point for point in points if term in point]
            drawn[name] = [point["step"] for point in known], [point[term] for point in known]
            dashes = ("-", "--", ":", "-.")[order % 4]
            looks[name] = look(index)._replace(linestyle=dashes) if block else look(order)
    if drawn:
        caption = "Each term of the training loss, with its weight applied."
        if len(places) > 1:
            caption += (
                " Blocks have different inputs, so compare their shapes and not their heights."
            )
        canvas = charts.lines(drawn, looks, "Step", "Loss", height=2.0)
        report.add(f"losses-{stage}", f"Losses: {stage}", caption, canvas)


def _stages(stages: Sequence[Record]) -> Table:
    lines = [
        {"Stage": _place(stage), "Steps": stage["steps"], "Seconds": stage["seconds"]}
        | {score_name(key): value for key, value in stage["held_out"].items()}
        for stage in stages
    ]
    held_out = any(stage["held_out"] for stage in stages)
    return Table.of(lines, "Scores are on rows held out from pretraining." * held_out)


def _settings(config: Record, result: Record) -> dict[str, str]:
    family = flattened(config["family"])
    facts = {
        "Data": config["data"]["path"] or config["data"]["name"],
        "Target": config["data"]["target"],
        "Family": ", ".join(
            [str(family.pop("_target_")), *(f"{k}={v}" for k, v in family.items())]
        ),
        "Network": network_name(config),
        "Stages": ", ".join(config["stages"]),
        "Started from": config["init"],
        "Seed": str(config["seed"]),
        "Hardware": f"{config['device']}, {config['precision']}, threads={config['threads']}",
        "Versions": ", ".join(map(" ".join, result.get("versions", {}).items())),
        "To replay it": "pretrain run --config config.yaml, with the file beside this page",
    }
    return {name: fact for name, fact in facts.items() if fact}
