"""Arms that average the predictions of other arms. They need no training of their own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pretrain.errors import RunFailed, UserError
from pretrain.storage.record import RunRecord
from pretrain.studies.arms import JOINER, Arm
from pretrain.studies.controls import chosen_first
from pretrain.studies.design import ArmRole
from pretrain.studies.jobs import Outcome
from pretrain.studies.scoring import prediction_arrays
from pretrain.studies.wording import listed
from pretrain.training.tasks import averaged_output, plain_task


class AveragedArm(NamedTuple):
    members: tuple[str, ...]
    role: ArmRole


def with_averaged_controls(
    names: Sequence[str], arms: Mapping[str, Arm], chosen_control: str
) -> dict[str, AveragedArm]:
    """The averages with these `names`, such as "kmeans+none", after the controls that they need.

    Averaging lowers the error even without pretraining. So an average of pretrained arms must beat
    the same average of their matched controls, as well as each of their own controls.
    """
    time_matched = {arm.time_of[0]: name for name, arm in arms.items() if arm.time_of}
    controls: dict[str, AveragedArm] = {}
    pretrained: dict[str, AveragedArm] = {}
    for name in names:
        members = _members(name, arms)
        matched = tuple(arms[member].matched_control or member for member in members)
        if len(set(matched)) < len(matched):
            raise UserError(
                f"averages={name} would have no control, since its arms differ only in their "
                "pretraining; average arms with different networks"
            )
        # Without `time_matched` these are the matched controls again, and add no further average.
        longer = tuple(
            time_matched.get(member, control)
            for member, control in zip(members, matched, strict=True)
        )
        own_controls = {JOINER.join(each): _average(each) for each in (longer, matched)}
        controls |= own_controls
        if trained := [arms[member] for member in members if arms[member].role == "pretrained"]:
            rivals = [*own_controls, *(rival for arm in trained for rival in arm.controls)]
            pretrained[name] = _average(members, chosen_first(name, rivals, chosen_control))
    return controls | pretrained


def averaged(members: Mapping[str, Outcome], classes: Sequence[str] | None) -> Outcome:
    """The outcome of an average. Its record is the first member's, with its own scores and costs.

    The members' calibration is undone first: only some runs have one, and cross-validation fits it
    on the scored rows. The average is calibrated afterwards, as any arm is.
    """
    for name, member in members.items():
        if member.record.error:
            return Outcome(RunRecord.failure(RunFailed(f"its member {name} failed")))
    outcomes, task = list(members.values()), plain_task(classes)
    first, records = outcomes[0], [outcome.record for outcome in outcomes]

    def outputs_and_targets(prefix: str) -> tuple[Tensor, Tensor]:
        outputs = [_outputs(outcome, f"{prefix}predictions") for outcome in outcomes]
        targets = torch.from_numpy(first.arrays[f"{prefix}targets"])
        return averaged_output([task] * len(outputs), outputs), targets

    outputs, targets = outputs_and_targets("")
    validation = None
    if first.record.folds:
        task = task.calibrated(outputs, targets)
    elif all("validation_predictions" in outcome.arrays for outcome in outcomes):
        validation = outputs_and_targets("validation_")
        task = task.calibrated(*validation)
    score_on = "test" if first.record.test else "validation"
    scores = task.scores(task.decode(outputs).numpy(), targets.numpy())
    stages = dict.fromkeys(stage for record in records for stage in record.seconds)
    changes = {
        score_on: getattr(first.record, score_on) | scores,
        "averaged_with": list(members)[1:],
        "temperature": getattr(task, "temperature", None),
        "seconds": {stage: sum(r.seconds.get(stage, 0) for r in records) for stage in stages},
        "parameters": sum(record.parameters or 0 for record in records),
    }
    arrays = prediction_arrays(task, outputs, targets, validation)
    return Outcome(first.record.model_copy(update=changes), arrays)


def _outputs(outcome: Outcome, key: str) -> Tensor:
    """From saved probabilities, the logits before any temperature; or the values as a column."""
    predictions = torch.from_numpy(outcome.arrays[key])
    if predictions.dim() == 1:
        return predictions[:, None]
    smallest = torch.finfo(predictions.dtype).tiny
    return predictions.clamp_min(smallest).log() * (outcome.record.temperature or 1)


def _members(name: str, arms: Mapping[str, Arm]) -> tuple[str, ...]:
    members = tuple(name.split(JOINER))
    if len(members) < 2:
        raise UserError(f"averages={name} must join two or more arms, as in kmeans{JOINER}none")
    if name in arms:
        raise UserError(f"the name {name} is taken in this comparison; rename that arm")
    choices = [other for other, arm in arms.items() if arm.role != "baseline" and not arm.time_of]
    for member in members:
        if member not in choices:
            raise UserError(f"averages={name}: {member} is not one of {', '.join(choices)}")
    return members


def _average(members: tuple[str, ...], controls: tuple[str, ...] = ()) -> AveragedArm:
    description = f"the mean of the predictions of {listed(members)}"
    role = ArmRole("pretrained" if controls else "control", controls, description)
    return AveragedArm(members, role)
