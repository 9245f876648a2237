"""The files of a comparison. docs/outputs.md describes them."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from pretrain.config.compose import to_yaml
from pretrain.errors import UserError, one_line
from pretrain.folders import write, write_csv
from pretrain.studies.design import ArmRole, ArmRun, Choice, Design, Role
from pretrain.studies.judging import SummaryRow, mean_rows
from pretrain.studies.measures import MEASURES, familiar_measure
from pretrain.studies.reading import Record, network_name, read_mapping, read_rows, target_name
from pretrain.studies.record import ComparisonRecord

# The columns of runs.csv that are not scores.
RUN_COLUMNS = {"arm", "labels", "seed", "status", "problem", "seconds", "parameters"}
RUN_COLUMNS |= {"notes", "folder"}
# The fields of a `Design` that study.yaml holds as they are.
PLAIN_FIELDS = [f.name for f in fields(Design) if f.name not in ("arms", "settings")]


def save_comparison(record: ComparisonRecord, folder: Path) -> None:
    design = record.design
    if not record.finished:
        # They would be those of a comparison that has since been given more runs.
        for name in ("verdict.txt", "summary.csv", "reliability.csv"):
            (folder / name).unlink(missing_ok=True)
    about = {name: getattr(design, name) for name in PLAIN_FIELDS}
    about["unit"] = MEASURES[familiar_measure(design.measure)].unit
    about["roles"] = {
        name: asdict(arm) | {"controls": list(arm.controls)} for name, arm in design.arms.items()
    }
    about["chosen"] = asdict(record.chosen) if record.chosen else None
    write(folder / "study.yaml", to_yaml(design.settings | about))
    if record.runs:
        write_csv(folder / "runs.csv", [_line(run) for run in record.runs])
    if record.reliability:
        points = [
            {"arm": arm, "stated": stated, "observed": observed}
            for arm, curve in record.reliability.items()
            for stated, observed in curve
        ]
        write_csv(folder / "reliability.csv", points)
    if record.finished:
        write_csv(folder / "summary.csv", [asdict(row) for row in record.rows])
        # Last, since it marks the comparison as finished.
        write(folder / "verdict.txt", "\n".join(record.paragraphs) + "\n")


def _line(run: ArmRun) -> Record:
    line: Record = {"arm": run.arm, "labels": run.labels, "seed": run.seed}
    if run.problem is not None:
        return line | {"status": "failed", "problem": run.problem, "folder": run.folder}
    line |= {"status": "done", **run.scores}
    line |= {"seconds": round(run.seconds, 3), "parameters": run.parameters}
    return line | {"folder": run.folder, "notes": "\n".join(run.notes)}


def load_comparison(folder: Path) -> ComparisonRecord:
    study = read_mapping(folder / "study.yaml")
    if not study:
        raise UserError(f"{folder} holds no comparison: it has no study.yaml")
    try:
        return _load(folder, study)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"the comparison in {folder} is damaged or not from pretrain ({one_line(error)})"
        ) from error


def _load(folder: Path, study: Record) -> ComparisonRecord:
    runs = [_run(folder, line) for line in read_rows(folder / "runs.csv")]
    verdict = folder / "verdict.txt"
    summary = read_rows(folder / "summary.csv") if verdict.is_file() else []
    design = _design(study) if "roles" in study else _design_of_0_2(folder, study, runs, summary)
    if not summary:
        return ComparisonRecord(design, runs, mean_rows(design, runs))
    rows = [_row(line, design) for line in summary]
    paragraphs = verdict.read_text("utf-8").splitlines()
    record = ComparisonRecord(design, runs, rows, paragraphs)
    if study.get("chosen"):
        record.findings, record.chosen = paragraphs[:-1], Choice(**study["chosen"])
    for point in read_rows(folder / "reliability.csv"):
        record.reliability.setdefault(point["arm"], []).append((point["stated"], point["observed"]))
    return record


def _run(folder: Path, line: Record) -> ArmRun:
    run = ArmRun(line["arm"], line["labels"], line["seed"], folder=line["folder"])
    if line["status"] != "done":
        run.problem = line.get("problem", "")
        return run
    run.seconds, run.parameters = line["seconds"], line["parameters"]
    run.notes = line.get("notes", "").splitlines()
    run.scores = {k: v for k, v in line.items() if k not in RUN_COLUMNS and v is not None}
    if run.folder:
        run.curve = supervised_curve(read_mapping(folder / run.folder / "curves.json"))
    return run


def supervised_curve(curves: dict[str, Any]) -> list[tuple[float, float]]:
    """The supervised training loss, from what a run's curves.json holds."""
    points = curves.get("finetune") or curves.get("joint") or []
    return [(point["step"], point["supervised"]) for point in points if "supervised" in point]


def _row(line: Record, design: Design) -> SummaryRow:
    row = SummaryRow(**line)
    row.control, row.measure_control = row.control or None, row.measure_control or None
    row.control_failed = line.get("control_failed") == "True"
    if "measure" not in line:
        # Release 0.2.0 tested the error or the RMSE.
        row.measure, row.measure_control = design.measure, row.control
        row.measure_mean, row.measure_sd, row.measure_gain = row.mean, row.sd, row.gain
        row.measure_ci_low, row.measure_ci_high = row.ci_low, row.ci_high
    return row


def _design(study: Record) -> Design:
    arms = {
        name: ArmRole(**arm | {"controls": tuple(arm["controls"])})
        for name, arm in study["roles"].items()
    }
    others = (*PLAIN_FIELDS, "roles", "chosen", "unit")
    settings = {key: value for key, value in study.items() if key not in others}
    return Design(arms=arms, settings=settings, **{name: study[name] for name in PLAIN_FIELDS})


def _design_of_0_2(
    folder: Path, study: Record, runs: Sequence[ArmRun], summary: Sequence[Record]
) -> Design:
    """Release 0.2.0 saved the roles only in its summary, and the rest only in each run's config."""
    folders = {run.arm: run.folder for run in reversed(runs) if run.folder}
    configs = {arm: read_mapping(folder / path / "config.yaml") for arm, path in folders.items()}
    arms = {
        line["arm"]: ArmRole(line["kind"], (line["control"],) if line["control"] else ())
        for line in summary
    }
    for name in (run.arm for run in runs if run.arm not in arms):
        role = _role_of_0_2(configs.get(name))
        arms[name] = ArmRole(role, () if role == "control" else (study["control"],))
    score_on, _, measure = study["measure"].lower().partition(" ")
    design = Design(study["data"], arms, measure, study["planned_runs"], score_on=score_on)
    design.settings = study
    if config := configs.get("none"):
        design.target = target_name(config["data"]["target"])
        design.network = f"{network_name(config)}, on {config['device']} in {config['precision']}"
    return design


def _role_of_0_2(config: Record | None) -> Role:
    if config is None:
        return "baseline"
    stages = config.get("stages")
    weightless = stages == ["joint"] and not config["joint"]["weight"]
    return "control" if weightless or stages == ["finetune"] else "pretrained"
