"""The controls that the arms of a comparison must beat."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from pretrain.config.run import FamilyConfig, RunConfig
from pretrain.config.space import SHARE_KEYS, Space, Tunable, reaches_control
from pretrain.config.study import StudyConfig
from pretrain.data.kinds import Inputs
from pretrain.families.base import Family
from pretrain.plugins import locate
from pretrain.studies.arms import CONTROL, Arm


def with_controls(
    arms: Sequence[Arm],
    default: Arm,
    study: StudyConfig,
    searched: Space,
    inputs: Inputs,
    lower_rates: Callable[[Arm], dict[int, float]],
) -> list[Arm]:
    """All controls and then all pretrained arms, each with the names of those it must beat.

    A pretrained arm must beat the `default` control, and a matched one that has its network and
    fine-tuning. With `time_matched`, it must also beat one that trains for as long as it does.
    `lower_rates` gives the rates that an arm's matched control must copy, by budget, if any.
    """
    matching = partial(without_pretraining, base=default.config, inputs=inputs)

    def control_for(arm: Arm, name: str) -> Arm:
        config, tunable = matching(arm.config), arm.tunable
        # Keys of what the control does not train would spend its trials on no change at all.
        own = {key: values for key, values in tunable.own.items() if reaches_control(key, config)}
        # With fewer keys than its arm, it could run out of settings to try before the arm does.
        # And it always searches the rate of its blocks, since the arm's may be lower.
        kept = tunable.default.keys() if own != searched else {"finetune.encoder_lr"}

        def configure(drawn: tuple[str, ...]) -> RunConfig:
            return matching(tunable.configure(drawn))

        return Arm(name, "control", config, Tunable(configure, tunable.default, own, kept))

    controls = [control_for(default, CONTROL)]
    controls += [replace(arm, controls=(CONTROL,)) for arm in arms if arm.role == "control"]
    others = []
    for arm in (arm for arm in arms if arm.role == "pretrained"):
        wanted, rates = matching(arm.config), lower_rates(arm)
        matches = [c for c in controls if (matching(c.config), c.encoder_rates) == (wanted, rates)]
        if not matches:
            matches = [replace(control_for(arm, f"{CONTROL}({arm.name})"), encoder_rates=rates)]
            controls += matches
        matched = matches[0].name
        # Pinned for the arm too, whose rate would otherwise follow each fold's number of labels.
        arm = replace(arm, encoder_rates=rates, matched_control=matched)
        if study.time_matched:
            longer = control_for(arm, f"{CONTROL}+time({arm.name})")
            others.append(replace(arm, controls=(longer.name, matched, CONTROL)))
            others.append(replace(longer, time_of=(arm.name, matched)))
        else:
            others.append(replace(arm, controls=(matched, CONTROL)))
    return [
        replace(arm, controls=chosen_first(arm.name, arm.controls, study.control))
        for arm in controls + others
    ]


def without_pretraining(config: RunConfig, base: RunConfig, inputs: Inputs) -> RunConfig:
    """`config` from random weights. What it no longer uses is set as in the default control."""
    # What net=auto means may depend on the family, which the control will not have.
    config = config.but(net=locate(config.family.target, Family).default_net(config.net, inputs))
    if config.joint.own_control and config.supervised_stage == "joint":
        return config.but(stages=["joint"], joint=config.joint.but(weight=0.0))
    supervised = [stage for stage in config.stages if stage not in config.pretraining_stages]
    return config.but(
        family=FamilyConfig.parse({"_target_": base.family.target}),
        stages=["finetune" if stage == "joint" else stage for stage in supervised],
        finetune=config.finetune.but(**{key: getattr(base.finetune, key) for key in SHARE_KEYS}),
        **{key: getattr(base, key) for key in ("layerwise", "unrolled", "joint")},
    )


def chosen_first(arm: str, controls: Sequence[str], chosen: str) -> tuple[str, ...]:
    """Put the user's `chosen` control first, and name each control only once."""
    first = (chosen,) if controls and chosen not in (CONTROL, arm) else ()
    return tuple(dict.fromkeys((*first, *controls)))
