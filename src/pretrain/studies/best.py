"""A comparison's best/: the model that is handed over, chosen without the test rows."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pretrain.config.compose import CONFIGS, Composer
from pretrain.config.net import NetConfig
from pretrain.folders import LOCK
from pretrain.storage.run_folder import AVERAGED_WITH, BEST, RESULT, RunFolder, record_of
from pretrain.studies.design import LINEAR, Choice
from pretrain.studies.inputs import RunInputs
from pretrain.studies.jobs import Outcome, recall
from pretrain.studies.measures import score
from pretrain.studies.protocol import RunKey, StudyProtocol
from pretrain.studies.scoring import row_arrays
from pretrain.training.fit import linear_fit
from pretrain.training.plan import resolve


def save_best(
    protocol: StudyProtocol, outcomes: Mapping[RunKey, Outcome], inputs: RunInputs, folder: Path
) -> Choice | None:
    """Put the best candidate at the largest budget, under the first seed, into best/."""
    budget = protocol.budgets[-1]
    savable = [
        *protocol.arms,
        *protocol.averages,
        *(name for name in protocol.baselines if name == LINEAR),
    ]
    runs = {name: [outcomes[RunKey(name, budget, s)] for s in protocol.seeds] for name in savable}
    scores = {
        name: _selection_score(protocol, own)
        for name, own in runs.items()
        if not any(outcome.record.error for outcome in own)
    }
    if not scores:
        return None
    # A tie goes to the earlier arm, and the controls come first.
    key = RunKey(min(scores, key=scores.__getitem__), budget, protocol.seeds[0])
    run, *others = (folder / protocol.folder_of(member) for member in protocol.members_of(key))
    outcome: Outcome | None = outcomes[key]
    if key.arm in protocol.baselines:
        run = run / "model"
        if not RunFolder(run).finished():
            _save_linear_model(protocol, key, inputs, RunFolder(run))
        outcome = recall(run)
    assert outcome
    _hand_over(outcome, run, others, RunFolder(folder / BEST))
    how = "cross-validation" if protocol.folds else "split"
    return Choice(key.arm, budget, how if len(scores) > 1 else "only")  # type: ignore[arg-type]


def _selection_score(protocol: StudyProtocol, outcomes: list[Outcome]) -> float:
    """Out of fold over all seeds; or, where there are test rows, on one split of the budget."""
    if protocol.folds:
        predictions = np.stack([outcome.arrays["predictions"] for outcome in outcomes])
        return score(protocol.measure, predictions, protocol.scored.targets)
    arrays = outcomes[0].arrays
    if "validation_predictions" not in arrays:
        return np.inf
    # On the few rows of one split, error rates would often tie.
    measure = "brier" if protocol.measure == "error" else protocol.measure
    return score(measure, arrays["validation_predictions"], arrays["validation_targets"])


def _save_linear_model(
    protocol: StudyProtocol, key: RunKey, inputs: RunInputs, folder: RunFolder
) -> None:
    """As a run whose stack changes nothing, and whose head holds the linear model."""
    from pretrain.studies.baselines import ClassicalModel, scored_baseline

    config, data = protocol.baseline_config(key), protocol.data
    scored = scored_baseline(LINEAR, config, inputs, protocol.folds)
    net = NetConfig.parse(Composer(CONFIGS / "run.yaml").values(["net=identity"])["net"])
    config = config.but(net=net, stages=["probe"], device="cpu")
    model = ClassicalModel(LINEAR, data, config)
    weight, bias = model.linear_map(data.labelled(config.labels, config.seed))
    fit = linear_fit(resolve(config, data), data, scored.calibrate(model.task), weight, bias)
    fit.scores = scored.scores()
    folder.begin(fit.plan, config)
    record = record_of(fit).model_copy(update={"folds": protocol.folds or None})
    folder.save(record, row_arrays(scored), fit)


def _hand_over(outcome: Outcome, run: Path, others: Sequence[Path], best: RunFolder) -> None:
    """Copy `run` and any `others` that it is averaged with, unless `best` holds them already."""
    copies = {best.path / AVERAGED_WITH / str(k): other for k, other in enumerate(others, 1)}
    held = best.finished()
    # An average's file of losses is not its first member's, so the checksums may differ.
    same = (
        held and held.model_copy(update={"checksums": outcome.record.checksums}) == outcome.record
    )
    if same and all(RunFolder(copy).finished() for copy in copies):
        return
    shutil.rmtree(best.path, ignore_errors=True)
    shutil.copytree(run, best.path, ignore=shutil.ignore_patterns(LOCK, RESULT))
    for copy, other in copies.items():
        shutil.copytree(other, copy, ignore=shutil.ignore_patterns(LOCK))
    # Last, since its record marks the copy as complete.
    best.save(outcome.record, outcome.arrays)
