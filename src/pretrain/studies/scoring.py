"""How a study scores its models: on one held-out split, or by cross-validation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pretrain.config.run import RunConfig
from pretrain.config.study import ScoringConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.studies.design import ScoredRows
from pretrain.studies.inputs import RunInputs
from pretrain.training.fit import Fit
from pretrain.training.tasks import PLAIN_VALUES, Classification, Task

DEFAULT_FOLDS = 5
# With fewer labelled rows, a fifth of them is too few to score on.
FEW_LABELS = 1000


def choose_folds(
    study: ScoringConfig, config: RunConfig, inputs: RunInputs, typed: Collection[str]
) -> int:
    """Resolve `folds=auto`, given the keys that the user `typed`; 0 means one held-out split."""
    corpus = inputs.corpus
    if study.folds != "auto":
        if study.folds and config.score_on == "validation":
            raise UserError("cross-validation leaves no test rows to set aside; drop score_on")
        return study.folds
    asks_for_split = config.score_on == "validation" or (
        "data.test_share" in typed and config.data.test_share > 0
    )
    few = 0 < corpus.label_count < FEW_LABELS and config.supervised_stage
    return DEFAULT_FOLDS if few and not (corpus.fixed_test or asks_for_split) else 0


def without_test_rows(config: RunConfig) -> RunConfig:
    return config.but(data=config.data.but(test_share=0.0))


def scored_rows(config: RunConfig, inputs: RunInputs, folds: int) -> ScoredRows:
    """The rows that every run is scored on, in the order of its predictions."""
    if not folds:
        split = inputs.holdout(config).scored
        return ScoredRows(split.targets.numpy(), split.units)
    ids = np.sort(np.concatenate([_ids(data) for data in inputs.folds(config, folds)]))
    return ScoredRows(inputs.corpus.targets[ids], inputs.corpus.units[ids])


def equal_budget(config: RunConfig, folds: Sequence[Dataset]) -> RunConfig:
    """Give every fold as many labels as the smallest has, so that all take the same steps."""
    least = min(data.label_count for data in folds)
    return config.but(labels=least if config.labels == "all" else min(config.labels, least))


@dataclass(frozen=True)
class Scored:
    """A model's outputs on rows that it did not train on."""

    task: Task
    outputs: Tensor
    targets: Tensor
    # The rows' positions in the corpus.
    ids: np.ndarray
    # The targets that the model trained on.
    seen: Tensor
    # Its outputs and the targets on one split of the label budget, by which it may be chosen.
    validation: tuple[Tensor, Tensor] | None = None

    @classmethod
    def on(cls, data: Dataset, config: RunConfig, task: Task, outputs: Tensor) -> Self:
        seen = data.labelled(config.labels, config.seed).targets
        return cls(task, outputs, data.scored.targets, _ids(data), seen)

    @classmethod
    def of(cls, fit: Fit) -> Self:
        assert fit.task and fit.outputs is not None
        scored = cls.on(fit.data, fit.plan, fit.task, fit.outputs)
        held = fit.validation
        return replace(scored, validation=(held.outputs, held.targets)) if held else scored

    def scores(self) -> dict[str, float]:
        targets = self.targets.numpy()
        own = self.task.scores(self.task.decode(self.outputs).numpy(), targets)
        return own | self.task.constant_scores(self.seen, targets) | {"rows": len(targets)}

    def calibrate(self, task: Task) -> Task:
        """The task of another model of the same kind, with the temperature that suits this one."""
        return self.task if isinstance(task, Classification) else task


def pool_folds(folds: Sequence[Scored]) -> Scored:
    """The out-of-fold outputs of all rows, in the corpus's order, under one temperature."""
    ids = np.concatenate([fold.ids for fold in folds])
    order = torch.from_numpy(ids.argsort())
    targets = torch.cat([fold.targets for fold in folds])[order]
    task = folds[0].task
    if isinstance(task, Classification):
        outputs = torch.cat([fold.outputs for fold in folds])[order]
        task = task.calibrated(outputs, targets)
    else:
        # Each fold scaled the target in its own way.
        outputs = torch.cat([fold.task.decode(fold.outputs) for fold in folds])[order, None]
        task = PLAIN_VALUES
    return Scored(task, outputs, targets, np.sort(ids), torch.cat([fold.seen for fold in folds]))


def row_arrays(scored: Scored) -> dict[str, np.ndarray]:
    """What a run keeps of each scored row, in losses.safetensors."""
    return prediction_arrays(scored.task, scored.outputs, scored.targets, scored.validation)


def prediction_arrays(
    task: Task, outputs: Tensor, targets: Tensor, validation: tuple[Tensor, Tensor] | None
) -> dict[str, np.ndarray]:
    """`validation` holds further outputs and targets, as in `Scored`."""
    arrays = {
        "row_losses": task.row_losses(task.decode(outputs).numpy(), targets.numpy()),
        "predictions": task.predictions(outputs),
        "targets": targets.numpy(),
    }
    if validation:
        arrays["validation_predictions"] = task.predictions(validation[0])
        arrays["validation_targets"] = validation[1].numpy()
    return arrays


def _ids(data: Dataset) -> np.ndarray:
    scored = data.scored
    return np.arange(len(scored.rows)) if scored.ids is None else scored.ids
