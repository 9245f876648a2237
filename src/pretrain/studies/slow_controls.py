"""Controls whose random blocks fine-tune as slowly as an arm's pretrained ones.

On a table with noisy labels, the lower rate alone prevents overfitting, and would pass for a gain
from pretraining. Nothing here imports torch.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pretrain.config.run import RunConfig
from pretrain.studies.arms import CONTROL, Arm

# By arm and label budget.
Resolved = Mapping[tuple[str, int], RunConfig]


def with_slow_controls(arms: Sequence[Arm], configs: Resolved) -> tuple[list[Arm], Resolved]:
    """Such a control runs only at the budgets where the rates differ.

    It is a rival to every arm with the same matched control, whatever that arm's own rate.
    """
    controls = {arm.name: arm for arm in arms if not (arm.matched or arm.time_of)}
    others = [arm for arm in arms if arm.name not in controls]
    added: dict[str, dict[int, RunConfig]] = {}
    rivals: dict[str | None, list[str]] = defaultdict(list)
    for arm in others:
        if arm.matched and (wanted := _slowed(arm, configs)) and wanted not in added.values():
            added[name := f"{CONTROL}+slow({arm.name})"] = wanted
            controls[name] = replace(controls[arm.matched], name=name, controls=())
            rivals[arm.matched].append(name)
    others = [replace(arm, controls=(*arm.controls, *rivals[arm.matched])) for arm in others]
    slowed = {(name, budget): c for name, own in added.items() for budget, c in own.items()}
    return [*controls.values(), *others], {**configs, **slowed}


def _slowed(arm: Arm, configs: Resolved) -> dict[int, RunConfig]:
    return {
        budget: control.but(finetune=control.finetune.but(encoder_lr=rate))
        for (name, budget), control in configs.items()
        if name == arm.matched
        and arm.config.finetune.freeze != "all"
        and (rate := configs[arm.name, budget].finetune.encoder_lr) != control.finetune.encoder_lr
    }
