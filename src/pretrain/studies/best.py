"""A comparison's best/: the model that is handed over, chosen without the test rows."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pretrain.config.compose import CONFIGS, Composer
from pretrain.config.net import NetConfig
from pretrain.folders import LOCK
from pretrain.storage.run_folder import BEST, RESULT, RunFolder, record_of
from pretrain.studies.design import LINEAR, Choice
from pretrain.studies.inputs import RunInputs
from pretrain.studies.jobs import Outcome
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
    savable = [*protocol.arms, *(name for name in protocol.baselines if name == LINEAR)]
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
    best, run = folder / BEST, folder / protocol.folder_of(key)
    if key.arm not in protocol.arms:
        run = run / "model"
        if not RunFolder(run).finished():
            _save_linear_model(protocol, key, inputs, RunFolder(run))
    if RunFolder(best).finished() != RunFolder(run).finished():
        _copy_run(run, best)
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


def _copy_run(run: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(run, target, ignore=shutil.ignore_patterns(LOCK, RESULT))
    # Last, since it marks the copy as complete.
    shutil.copy(run / RESULT, target)
