"""Controls whose random blocks fine-tune as slowly as an arm's pretrained ones.

On a table with noisy labels, the lower rate alone prevents overfitting, and would pass for a gain
from pretraining. Nothing here imports torch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pretrain.config import RunConfig
from pretrain.studies.arms import CONTROL, Arm

# By arm and label budget.
Resolved = Mapping[tuple[str, int], RunConfig]


def with_slow_controls(arms: Sequence[Arm], configs: Resolved) -> tuple[list[Arm], Resolved]:
    """Such a control runs only at the budgets where the rates differ, and arms may share it."""
    added: dict[str, dict[int, RunConfig]] = {}
    controls = [arm for arm in arms if not arm.matched and not arm.time_of]
    others = []
    for arm in arms[len(controls) :]:
        if wanted := _slowed(arm, configs):
            name = next((name for name, own in added.items() if own == wanted), None)
            if name is None:
                added[name := f"{CONTROL}+slow({arm.name})"] = wanted
                matched = next(control for control in controls if control.name == arm.matched)
                controls.append(replace(matched, name=name, controls=()))
            arm = replace(arm, controls=(*arm.controls, name))
        others.append(arm)
    slowed = {(name, budget): c for name, own in added.items() for budget, c in own.items()}
    return controls + others, {**configs, **slowed}


def _slowed(arm: Arm, configs: Resolved) -> dict[int, RunConfig]:
    return {
        budget: control.but(finetune=control.finetune.but(encoder_lr=rate))
        for (name, budget), control in configs.items()
        if name == arm.matched
        and arm.config.finetune.freeze != "all"
        and (rate := configs[arm.name, budget].finetune.encoder_lr) != control.finetune.encoder_lr
    }
