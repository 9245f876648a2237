"""A run's report: its scores and losses from its records, and what its model learned."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from pretrain.data.dataset import Dataset
from pretrain.errors import one_line
from pretrain.folders import write_json
from pretrain.reports import charts
from pretrain.reports.canvas import look
from pretrain.reports.content import (
    FIGURES,
    HParams,
    PageSection,
    Report,
    capitalised,
    without_folders,
)
from pretrain.reports.findings import describe_model
from pretrain.reports.predictions import ScoredPredictions, describe_predictions
from pretrain.reports.records import score_name
from pretrain.reports.subject import open_subject
from pretrain.reports.tables import ResultTable, as_text
from pretrain.storage import run_folder as files
from pretrain.storage.record import RunRecord, StageSummary
from pretrain.studies.measures import MEASURES
from pretrain.studies.reading import (
    Record,
    data_name,
    flattened,
    network_name,
    read_mapping,
    target_name,
)
from pretrain.studies.run_warnings import CONSTANT_ANSWERS, DEAD_UNITS, run_warnings
from pretrain.studies.wording import counted, listed, number

# What was found with the model and its data, kept for when either is no longer at hand.
FINDINGS = f"{FIGURES}/findings.json"


def describe_run(
    report: Report, folder: Path, data: Dataset | None, imports: Sequence[str]
) -> None:
    config = read_mapping(folder / files.CONFIG)
    config.pop("asked", None)
    # A class's name, as words.
    family = re.sub("(?<=[a-z])(?=[A-Z])", " ", config["family"]["_target_"].rpartition(".")[2])
    if config["net"]["block"] == "identity":
        family = "A linear model"
    report.kind, report.title = "run", f"{family} on {data_name(config)}"
    result = read_mapping(folder / files.RESULT)
    record = RunRecord.model_validate(result)
    rows = "cross-validated" if record.folds else config["score_on"]
    report.warnings += [*record.notes, *run_warnings(record)]
    if not result:
        report.answers = ["This run is unfinished. It is still training, or was interrupted."]
    elif record.status != "done":
        report.answers = [f"This run failed. {capitalised(record.error or '')}"]
    else:
        _answer(report, record, rows)
        saved = _saved_predictions(report, folder, config, rows)
        _findings(report, folder, data, imports, predictions=not saved)
        # The scores are among the events of training already.
        report.entries["."] = HParams(flattened(config), {"seconds": record.total_seconds})

    training = report.begin("Training")
    curves = read_mapping(folder / files.CURVES)
    for name in dict.fromkeys(stage.stage for stage in record.stages):
        with report.attempt(f"the losses of {name}"):
            _losses(report, name, curves)
    if record.stages:
        training.tables.append(_stages(record.stages))
    report.begin("Scores")
    if scores := record.test or record.validation:
        line = {"Labels": record.labels} | {score_name(key): v for key, v in scores.items()}
        report.add_results(ResultTable.of([line], f"On {rows} rows."))
    report.begin("Settings").facts = _settings(config, record)


def _answer(report: Report, record: RunRecord, rows: str) -> None:
    scores, labels = record.scores, counted(record.labels, "label")
    name = next((name for name in CONSTANT_ANSWERS if name in scores), None)
    if name is None:
        each = ", ".join(f"{key.replace('_', ' ')} {as_text(v)}" for key, v in scores.items())
        scored = f"On {rows} rows: {each}." if each else "There were no rows to score it on."
        report.answers = [f"Trained with {labels}. {scored}"]
        return
    measure, (constant, answer) = MEASURES[name], CONSTANT_ANSWERS[name]
    text = f"With {labels}, the {rows} {measure.words} is {number(scores[name])}{measure.unit}."
    if constant in scores:
        text += f" {capitalised(answer)} would give {number(scores[constant])}{measure.unit}."
    report.answers = [text]
    report.details = ["One run cannot tell whether pretraining helped; pretrain compare can."]
    if record.averaged_with:
        report.details.append(
            f"The predictions are the mean of this network's and those of "
            f"{listed(record.averaged_with)}. The codes and the training shown are this network's."
        )


def _saved_predictions(report: Report, folder: Path, config: Record, rows: str) -> bool:
    """Draw the predictions that the run saved, and say whether it saved any."""
    with report.attempt("the saved predictions"):
        arrays = files.RunFolder(folder).row_arrays()
        if {"predictions", "targets"} <= arrays.keys():
            scored = ScoredPredictions(
                arrays["predictions"],
                arrays["targets"],
                read_mapping(folder / files.PREPROCESSING)["classes"],
                target_name(config["data"]["target"]),
                f"all {len(arrays['targets']):,} {rows} rows",
            )
            report.begin("Predictions")
            describe_predictions(report, scored)
            return True
    return False


def _findings(
    report: Report, folder: Path, data: Dataset | None, imports: Sequence[str], predictions: bool
) -> None:
    found = Report(folder)
    try:
        subject = open_subject(folder, data, imports)
    except Exception as error:
        _recall(found, folder)
        lead = "are kept from an earlier report" if found.figures else "are left out"
        found.warnings.append(f"The figures of the model {lead}: {one_line(error)}")
    else:
        describe_model(found, subject, predictions)
        if found.figures:
            sections = list(map(asdict, found.sections))
            warnings = list(map(without_folders, found.warnings))
            write_json(folder / FINDINGS, {"sections": sections, "warnings": warnings})
    if any(warning.startswith(DEAD_UNITS) for warning in report.warnings):
        found.warnings = [text for text in found.warnings if not text.startswith(DEAD_UNITS)]
    report.sections += found.sections
    report.svgs |= found.svgs
    report.warnings += found.warnings


def _recall(found: Report, folder: Path) -> None:
    with found.attempt("its earlier figures"):
        saved = read_mapping(folder / FINDINGS)
        found.sections = TypeAdapter(list[PageSection]).validate_python(saved.get("sections", []))
        found.warnings = list(map(str, saved.get("warnings", [])))
    for section in found.sections:
        section.figures = [f for f in section.figures if found.path(f, "svg").is_file()]
    found.svgs = {figure.name: found.path(figure, "svg").read_bytes() for figure in found.figures}


def _losses(report: Report, stage: str, curves: Record) -> None:
    """One figure for a stage: a colour for each block, and dashes for each further term."""
    by_block = {
        key.partition("_")[2]: c for key, c in curves.items() if key.partition("_")[0] == stage
    }
    drawn, looks = {}, {}
    for index, (block, points) in enumerate(by_block.items()):
        terms = dict.fromkeys(term for point in points for term in point if term != "step")
        for order, term in enumerate(terms):
            name = (f"block {block}: {term}" if block else term).replace("_", " ")
            known = [point for point in points if term in point]
            drawn[name] = [point["step"] for point in known], [point[term] for point in known]
            dashes = ("-", "--", ":", "-.")[order % 4]
            looks[name] = look(index)._replace(linestyle=dashes) if block else look(order)
    if drawn:
        caption = "Each term of the training loss, with its weight applied."
        if len(by_block) > 1:
            caption += (
                " Blocks have different inputs, so compare their shapes and not their heights."
            )
        canvas = charts.lines(drawn, looks, "Step", "Loss", height=2.0)
        report.add(f"losses-{stage}", f"Losses: {stage}", caption, canvas)


def _stages(stages: Sequence[StageSummary]) -> ResultTable:
    lines: list[Record] = [
        {"Stage": stage.name, "Steps": stage.steps, "Seconds": stage.seconds}
        | {score_name(key): value for key, value in stage.held_out.items()}
        for stage in stages
    ]
    held_out = any(stage.held_out for stage in stages)
    caption = "Scores are on rows held out from pretraining." if held_out else ""
    return ResultTable.of(lines, caption, {"Seconds": 1})


def _settings(config: Record, record: RunRecord) -> dict[str, str]:
    family = flattened(config["family"])
    facts = {
        "Data": data_name(config),
        "Target": target_name(config["data"]["target"]),
        "Family": ", ".join(
            [str(family.pop("_target_")), *(f"{k}={v}" for k, v in family.items())]
        ),
        "Network": network_name(config),
        "Stages": ", ".join(config["stages"]),
        "Averaged with": listed(record.averaged_with) if record.averaged_with else "",
        "Started from": config["init"] and Path(config["init"]).name,
        "Seed": str(config["seed"]),
        "Hardware": f"{config['device']}, {config['precision']}, threads={config['threads']}",
        "Versions": ", ".join(map(" ".join, record.versions.items())),
        "To replay it": "pretrain run --config config.yaml, with the file beside this page",
    }
    return {name: fact for name, fact in facts.items() if fact}
