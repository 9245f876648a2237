"""A grid's report: its jobs side by side."""

from collections.abc import Sequence
from pathlib import Path

from pretrain.reports import charts
from pretrain.reports.canvas import look
from pretrain.reports.content import HParams, Report, with_unit, without_folders
from pretrain.reports.records import MEASURES, score_name
from pretrain.reports.tables import ResultTable
from pretrain.studies.reading import Record, data_name, flattened, read_mapping, read_rows
from pretrain.studies.record_files import supervised_curve
from pretrain.studies.wording import counted, number

# The figures show this many of the best jobs; the table has them all.
MAX_DRAWN = 20
NOT_SCORES = {"job", "settings", "status", "problem", "rows"}
# The keys that decide which rows are scored, and against what.
SCORED_ROWS = {"score_on", "data.name", "data.path", "data.test_path", "data.sheet", "data.target"}
SCORED_ROWS |= {"data.task", "data.test_share", "data.group", "data.time", "data.split_identical"}


def is_grid(folder: Path) -> bool:
    return bool(_planned_jobs(folder) or _job_numbers(folder))


def _planned_jobs(folder: Path) -> int:
    return len(read_mapping(folder / "started.json").get("settings", {}).get("jobs", ()))


def _job_numbers(folder: Path) -> list[int]:
    names = (path.parent.name for path in folder.glob("*/config.yaml"))
    return sorted(int(name) for name in names if name.isdecimal())


def describe_grid(report: Report, folder: Path) -> None:
    configs = {job: read_mapping(folder / str(job) / "config.yaml") for job in _job_numbers(folder)}
    varied = _differences(configs)
    listed = {row["job"]: row for row in read_rows(folder / "runs.csv")}
    jobs = [
        listed.get(job) or _from_folder(folder, job, configs[job], varied[job])
        for job in sorted(listed.keys() | configs.keys())
    ]
    for job in jobs:
        job["settings"] = without_folders(job["settings"])
    names = dict.fromkeys(map(data_name, configs.values()))
    report.kind = "grid"
    report.title = f"A grid of runs on {', '.join(names)}" if names else "A grid of runs"
    report.warnings += [
        f"Job {job['job']} {job['status']}: {job['problem']}" for job in jobs if job.get("problem")
    ]
    columns = list(dict.fromkeys(key for job in jobs for key in job if key not in NOT_SCORES))
    done = [job for job in jobs if job["status"] == "done"]
    split = next((config["score_on"] for config in configs.values()), "test")
    planned = max(len(jobs), _planned_jobs(folder))
    progress = f"{len(done):,} of {counted(planned, 'job')} finished."
    report.answers = [
        progress if len(listed) == planned else f"This grid is unfinished. So far, {progress}"
    ]
    # Scores on different rows have no order.
    alike = all(SCORED_ROWS.isdisjoint(own) for own in varied.values())
    score = next((key for key in MEASURES if key in columns), None)
    if alike and score:
        scored = [job for job in done if job.get(score) is not None]
        _rank(report, folder, sorted(scored, key=lambda job: job[score]), score, split)

    report.begin("Jobs")
    lines = [
        {"Job": job["job"], "Settings": job["settings"], "Status": job["status"]}
        | {score_name(key): job.get(key) for key in columns}
        for job in jobs
    ]
    report.add_results(ResultTable.of(lines, f"Scores on {split} rows." if alike else "Scores."))
    for job in done:
        scores = {f"{split}/{key}": job[key] for key in columns if job.get(key) is not None}
        settings = {"job": job["job"], **varied.get(job["job"], {})}
        report.entries[f"hparams/job-{job['job']}"] = HParams(settings, scores)


def _differences(configs: dict[int, Record]) -> dict[int, Record]:
    """Of each job's settings, those that are not the same in all."""
    flat = {job: flattened(config | {"asked": {}}) for job, config in configs.items()}
    return {
        job: {k: v for k, v in own.items() if any(other.get(k) != v for other in flat.values())}
        for job, own in flat.items()
    }


def _from_folder(folder: Path, job: int, config: Record, varied: Record) -> Record:
    """The line that runs.csv will have for a job."""
    result = read_mapping(folder / str(job) / "result.json")
    return {
        "job": job,
        "settings": " ".join(f"{key}={value}" for key, value in varied.items()),
        "status": result.get("status", "unfinished"),
        "problem": result.get("error"),
        **result.get(config["score_on"], {}),
    }


def _rank(report: Report, folder: Path, ranked: Sequence[Record], score: str, split: str) -> None:
    name, unit = MEASURES[score]
    best = ranked[0]
    lead = f"Job {best['job']} has the lowest {split} {name}, {number(best[score])}{unit}."
    report.answers.insert(0, f"{lead} It has {best['settings']}." if best["settings"] else lead)
    report.details = [
        "Each job is a single run, so a small difference may be luck, and the lowest of many "
        "scores flatters its job. For intervals and a verdict, use pretrain compare."
    ]
    shown = {f"{job['job']}: {job['settings']}": job for job in ranked[:MAX_DRAWN]}
    looks = {label: look(index) for index, label in enumerate(shown)}
    which = f" The best {MAX_DRAWN} of {len(ranked):,} jobs." if len(ranked) > MAX_DRAWN else ""
    report.begin("Scores")
    with report.attempt("the scores"):
        values, colours = [job[score] for job in shown.values()], [k.color for k in looks.values()]
        canvas = charts.bars(list(shown), values, with_unit(f"{split} {name}", unit), colours)
        report.add("scores", "Score of each job", f"Lower is better.{which}", canvas)
    with report.attempt("the learning curves"):
        curves = {}
        for label, job in shown.items():
            points = supervised_curve(read_mapping(folder / str(job["job"]) / "curves.json"))
            if curve := charts.mean_curve([points]):
                curves[label] = curve
        if curves:
            canvas = charts.learning_curves(curves, looks)
            caption = f"The loss on the labelled training rows.{which}"
            report.add("learning", "Learning curves", caption, canvas)
