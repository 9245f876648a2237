"""A sweep's report: how the search went, and which settings mattered."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pretrain.reports import charts
from pretrain.reports.canvas import COLOURS, GREY, Canvas, Look, fitted
from pretrain.reports.content import HParams, Report, with_unit, without_folders
from pretrain.reports.records import MEASURES
from pretrain.reports.tables import ResultTable
from pretrain.studies.reading import Record, read_mapping, read_rows
from pretrain.studies.wording import counted, number

LOOKS = {
    "done": Look(COLOURS[0], "o", ""),
    "pruned": Look(GREY, "x", ""),
    "best": Look(COLOURS[3], "D", ""),
}
RECORD = Look(COLOURS[3])


def describe_sweep(report: Report, folder: Path) -> None:
    sweep = read_mapping(folder / "sweep.yaml")
    best = read_mapping(folder / "best.json")
    if best.get("trials", sweep["trials"]) != sweep["trials"]:
        # The search has been extended since, and is not finished.
        best = {}
    trials = sorted(read_rows(folder / "trials.csv"), key=lambda trial: trial["trial"])
    report.kind, report.title = "sweep", f"A search for settings on {sweep['data']}"
    done = [trial for trial in trials if trial["status"] == "done"]
    leader = next((trial for trial in done if trial["trial"] == best.get("trial")), None)
    leader = leader or min(done, key=lambda trial: trial["score"], default=None)
    _answer(report, sweep, trials, leader, best)
    if leader:
        leader["status"] = "best"
        facts = {key: str(leader[key]) for key in sweep["search"]}
        if best:
            facts["To repeat it"] = best["command"]
            facts["Its run"] = "In the folder best, for which pretrain report makes a page."
        report.begin("The best trial").facts = facts

    quantity = with_unit(sweep["measure"], sweep["unit"])
    scored = [t for t in trials if t["status"] in LOOKS and t["score"] is not None]
    if done:
        report.begin("The search")
        with report.attempt("the search's progress"):
            caption = "Lower is better. A pruned trial's score is from fewer seeds."
            report.add("search", "Best score against trial", caption, _progress(scored, quantity))
        for index, (key, expression) in enumerate(sweep["search"].items(), 1):
            with report.attempt(f"the figure of {key}"):
                caption = f"Drawn from {expression}. Other settings vary too."
                canvas = _against(scored, key, expression, quantity)
                report.add(f"setting-{index}", key, caption, canvas)

    report.begin("Trials")
    lines = []
    for trial in trials:
        settings = {key: trial.get(key) for key in sweep["search"]}
        outcome = {"Trial": trial["trial"], "Status": trial["status"], quantity: trial["score"]}
        # As text, so that no setting is rounded.
        exact = {key: str(value) for key, value in settings.items()}
        problem = {"Problem": without_folders(trial["problem"])}
        lines.append(outcome | {"Seconds": trial["seconds"]} | exact | problem)
        if trial in done:
            scores = {sweep["measure"].lower().replace(" ", "/"): trial["score"]}
            report.entries[f"hparams/trial-{trial['trial']}"] = HParams(settings, scores)
    report.add_results(ResultTable.of(lines))


def _answer(
    report: Report, sweep: Record, trials: Sequence[Record], leader: Record | None, best: Record
) -> None:
    lead = "No trial has finished."
    if leader:
        score = f"{number(leader['score'])}{sweep['unit']}"
        rank = "the best" if best else "the best so far"
        lead = f"Trial {leader['trial']} is {rank}, with a {sweep['measure']} of {score}."
    test = best.get("test") or {}
    for key, (name, unit) in MEASURES.items():
        if key in test:
            lead += f" Its test {name} is {number(test[key])}{unit}."
    if not best:
        lead = (
            f"There is no winner yet, after {len(trials):,} of {sweep['trials']:,} trials. {lead}"
        )
    report.answers = [lead]
    if leader:
        tally = ", ".join(f"{n} {name}" for name, n in Counter(t["status"] for t in trials).items())
        report.details = [
            f"Of {counted(len(trials), 'trial')}: {tally}. The best score was picked for being "
            "the best, so it flatters the winner."
        ]
    if test:
        report.details.append("The test rows took no part in the choice.")
    problems = Counter(trial.get("problem") for trial in trials if trial["status"] == "failed")
    report.warnings += [f"{counted(n, 'trial')} failed: {why}" for why, n in problems.items()]


def _scatter(
    trials: Sequence[Record], along: Sequence[float], x: str, y: str, extra: dict[str, Look]
) -> Canvas:
    statuses = np.array([trial["status"] for trial in trials], str)
    scores = np.array([trial["score"] for trial in trials], float)
    looks = {status: key for status, key in LOOKS.items() if status in statuses}
    canvas = Canvas(x, y, legend=looks | extra, height=2.0)
    for status, key in looks.items():
        chosen = statuses == status
        canvas.axes.plot(np.array(along)[chosen], scores[chosen], **key.style)
    if charts.spans_widely(scores, 4):
        canvas.log_scale("y")
    return canvas


def _progress(trials: Sequence[Record], quantity: str) -> Canvas:
    numbers = [trial["trial"] for trial in trials]
    canvas = _scatter(trials, numbers, "Trial", quantity, {"best so far": RECORD})
    # A pruned trial cannot win, so it sets no record.
    finals = [np.nan if trial["status"] == "pruned" else trial["score"] for trial in trials]
    canvas.axes.step(numbers, np.fmin.accumulate(finals), where="post", zorder=1, **RECORD.style)
    canvas.count_along_x()
    return canvas


def _against(trials: Sequence[Record], key: str, expression: str, quantity: str) -> Canvas:
    numeric = [trial for trial in trials if isinstance(trial[key], int | float)]
    if len(numeric) < len(trials) and "interval(" not in expression and "range(" not in expression:
        return _against_choices(trials, key, quantity)
    # The first trial has the defaults, and an `auto` among them has no place on a scale.
    values = [trial[key] for trial in numeric]
    canvas = _scatter(numeric, values, key, quantity, {})
    if "log" in expression and charts.spans_widely(values, 1):
        canvas.log_scale("x")
    elif all(isinstance(value, int) for value in values):
        canvas.count_along_x()
    return canvas


def _against_choices(trials: Sequence[Record], key: str, quantity: str) -> Canvas:
    values = [trial[key] for trial in trials]
    choices = sorted(set(map(str, values)))
    canvas = _scatter(trials, [choices.index(str(value)) for value in values], key, quantity, {})
    room = 0.95 * canvas.box[2] / len(choices)
    canvas.axes.set_xticks(range(len(choices)), [fitted(choice, room) for choice in choices])
    canvas.axes.set_xlim(-0.5, len(choices) - 0.5)
    return canvas
