"""Arms that average the predictions of other arms. They need no training of their own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from pretrain.errors import RunFailed, UserError
from pretrain.storage.record import RunRecord
from pretrain.studies.arms import JOINER, Arm
from pretrain.studies.design import ArmRole
from pretrain.studies.jobs import Outcome
from pretrain.studies.wording import listed
from pretrain.training.tasks import plain_task


class AveragedArm(NamedTuple):
    members: tuple[str, ...]
    role: ArmRole


def with_averaged_controls(names: Sequence[str], arms: Mapping[str, Arm]) -> dict[str, AveragedArm]:
    """The averages with these `names`, such as "kmeans+none", after the controls that they need.

    Averaging lowers the error with or without pretraining. So an average of pretrained arms must
    beat the same average of their matched controls, as well as each of their own controls.
    """
    controls: dict[str, AveragedArm] = {}
    pretrained: dict[str, AveragedArm] = {}
    for name in names:
        members = _members(name, arms)
        trained = [arms[member] for member in members if arms[member].role == "pretrained"]
        matched = tuple(arms[member].matched_control or member for member in members)
        if len(set(matched)) < len(matched):
            raise UserError(
                f"averages={name} would have no control, since its arms differ only in their "
                "pretraining; average arms with different networks"
            )
        control = JOINER.join(matched)
        controls[control] = AveragedArm(matched, ArmRole("control", (), _description(matched)))
        if trained:
            rivals = dict.fromkeys([control, *(rival for arm in trained for rival in arm.controls)])
            role = ArmRole("pretrained", tuple(rivals), _description(members))
            pretrained[name] = AveragedArm(members, role)
    return controls | pretrained


def averaged(members: Mapping[str, Outcome], classes: Sequence[str] | None) -> Outcome:
    """The outcome of an average: the mean of its members' probabilities, or of their values.

    Its record is the first member's, with the average's own scores and the cost of all members.
    """
    for name, member in members.items():
        if member.record.error:
            return Outcome(RunRecord.failure(RunFailed(f"its member {name} failed")))
    outcomes = list(members.values())
    first, records = outcomes[0], [outcome.record for outcome in outcomes]
    arrays = dict(first.arrays)
    for key in ("predictions", "validation_predictions"):
        if key in arrays:
            arrays[key] = np.mean([outcome.arrays[key] for outcome in outcomes], 0)
    task = plain_task(classes)
    outputs = torch.from_numpy(arrays["predictions"]).view(len(arrays["targets"]), -1)
    answers = task.decode(outputs).numpy()
    arrays["row_losses"] = task.row_losses(answers, arrays["targets"])
    score_on = "test" if first.record.test else "validation"
    stages = dict.fromkeys(stage for record in records for stage in record.seconds)
    changes = {
        score_on: getattr(first.record, score_on) | task.scores(answers, arrays["targets"]),
        "averaged_with": list(members)[1:],
        "seconds": {stage: sum(r.seconds.get(stage, 0) for r in records) for stage in stages},
        "parameters": sum(record.parameters or 0 for record in records),
    }
    return Outcome(first.record.model_copy(update=changes), arrays)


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


def _description(members: Sequence[str]) -> str:
    return f"the mean of the predictions of {listed(members)}"
