"""The arms of a comparison, and the controls that each must beat. Nothing here imports torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from pretrain.config.compose import CONFIGS, Composer, key_of, split_study
from pretrain.config.run import FamilyConfig, RunConfig
from pretrain.config.space import (
    Space,
    Tunable,
    default_space,
    examples,
    reaches_control,
    split_space,
)
from pretrain.config.study import SHARED_KEYS, StudyConfig
from pretrain.errors import UserError

CONTROL = "none"
BASELINES = ("linear", "trees", "constant")

Kind = Literal["control", "pretrained", "baseline"]


@dataclass(frozen=True)
class Arm:
    name: str
    config: RunConfig
    tunable: Tunable
    # The arms that it must beat, the most closely matched first.
    controls: tuple[str, ...] = ()
    # Of a pretrained arm, the control that has its other settings.
    matched: str | None = None
    # For a control with extra steps: the arm whose time it gets, and the control that it extends.
    time_of: tuple[str, str] | None = None

    @property
    def kind(self) -> Kind:
        weightless = self.config.stages == ["joint"] and not self.config.joint.weight
        return "control" if weightless or self.config.stages == ["finetune"] else "pretrained"


def with_lists(overrides: Sequence[str]) -> list[str]:
    """Let `labels=a,b` and `families=a,b` mean lists, and `family=a` mean `families=a`."""
    listed = []
    for override in overrides:
        key, _, value = override.partition("=")
        key = "families" if key == "family" else key
        plural = key in ("labels", "families") and value != "auto"
        listed.append(f"{key}=[{value.strip('[]')}]" if plural else override)
    return listed


def compose_study(composer: Composer, overrides: Sequence[str]) -> tuple[StudyConfig, list[Arm]]:
    """The study's settings, and its arms in an order in which they can run."""
    fixed, searched = split_space(overrides)
    for_families = [o for o in fixed if key_of(o).startswith("family.")]
    common = [o for o in fixed if o not in for_families]
    values, search = composer.values_and_search([*common, f"family={CONTROL}"])
    study, base = split_study(values, StudyConfig)
    if base.init:
        raise UserError("compare starts every arm from random weights; init goes with run")
    if searched and not study.trials:
        raise UserError(
            f"{min(searched)} has several values; write a list as [a,b], or search with trials=20"
        )
    unused = {key for key in (*map(key_of, fixed), *searched) if key.startswith("family.")}

    def compose_arm(
        name: str, own: list[str], values: dict[str, Any], search: dict[str, str]
    ) -> Arm:
        def fits(key: str) -> bool:
            return not key.startswith("family.") or key.split(".")[1] in values["family"]

        @cache
        def configure(drawn: tuple[str, ...]) -> RunConfig:
            changed = (
                composer.values([*common, *fitting, *own, *drawn]) if fitting or drawn else values
            )
            return split_study(changed, StudyConfig)[1]

        fitting = [o for o in for_families if fits(key_of(o))]
        unused.difference_update([key for key in unused if fits(key)])
        space = {k: d for k, d in searched.items() if fits(k) and k not in map(key_of, own)}
        if space:
            composer.values([*common, *own, *examples(space)])
        usual = default_space(search, [*fixed, *own]) if study.trials else {}
        return Arm(name, configure(()), Tunable(configure, usual, space), (CONTROL,))

    arms = []
    for name, own in _definitions(study).items():
        arms.append(compose_arm(name, own, *composer.values_and_search([*common, *own])))
        if not arms[-1].config.supervised_stage:
            raise UserError(f"arm {name} is never scored; end its stages with finetune or joint")
    if unused:
        raise UserError(f"unknown key {min(unused)}: no family in this comparison has it")
    plain = compose_arm(CONTROL, [f"family={CONTROL}"], values, search)
    return study, _with_controls(arms, plain, study, searched)


def _definitions(study: StudyConfig) -> dict[str, list[str]]:
    families = study.families
    if families == "auto":
        families = [] if study.arms else study.default_families
    if families == ["all"]:
        families = sorted(path.stem for path in (CONFIGS / "family").glob("*.yaml"))
    for name, own in study.arms.items():
        if name in (CONTROL, *BASELINES, *families):
            raise UserError(f"the name {name} is taken in this comparison; rename that arm")
        # The name becomes a folder and a spreadsheet cell.
        if not re.fullmatch(r"\w[\w .+-]{0,59}", name):
            raise UserError(f"arm name {name!r} must be up to 60 letters, digits, spaces or _.+-")
        for override in own:
            if key_of(override).split(".")[0] in SHARED_KEYS:
                raise UserError(f"arm {name} sets {override}; all arms share it, so set it once")
    definitions = {name: [f"family={name}"] for name in families if name != CONTROL}
    for name, own in study.arms.items():
        # The command line's stages are for the other arms.
        definitions[name] = ["stages=[finetune]"] * (f"family={CONTROL}" in own) + own
    if not definitions and CONTROL not in families:
        raise UserError("there is nothing to compare; give families or arms")
    if study.control not in (CONTROL, *definitions):
        raise UserError(
            f"control={study.control} is no arm; choose from {CONTROL}, {', '.join(definitions)}"
        )
    return definitions


def _with_controls(arms: list[Arm], plain: Arm, study: StudyConfig, searched: Space) -> list[Arm]:
    base = plain.config
    no_family = FamilyConfig.parse({"_target_": base.family.target})

    def without_pretraining(config: RunConfig) -> RunConfig:
        if config.joint.own_control and config.supervised_stage == "joint":
            return config.but(stages=["joint"], joint=config.joint.but(weight=0.0))
        unused = {key: getattr(base, key) for key in ("layerwise", "unrolled", "joint")}
        finetune = config.finetune.but(encoder_share=base.finetune.encoder_share)
        return config.but(family=no_family, stages=["finetune"], finetune=finetune, **unused)

    def control_of(arm: Arm, name: str) -> Arm:
        config, tunable = without_pretraining(arm.config), arm.tunable
        # Keys of what the control does not train would spend its trials on no change at all.
        own = {key: values for key, values in tunable.own.items() if reaches_control(key, config)}
        # With fewer keys than its arm, it could run out of settings to try before the arm does.
        # And it always searches the rate of its blocks, since the arm's may be lower.
        kept = tunable.usual.keys() if own != searched else {"finetune.encoder_lr"}

        def configure(drawn: tuple[str, ...]) -> RunConfig:
            return without_pretraining(tunable.configure(drawn))

        return Arm(name, config, Tunable(configure, tunable.usual, own, kept))

    controls = [control_of(plain, CONTROL)]
    controls += [arm for arm in arms if arm.kind == "control"]
    others = []
    for arm in arms:
        if arm.kind == "control":
            continue
        wanted = without_pretraining(arm.config)
        matched = next((c for c in controls if without_pretraining(c.config) == wanted), None)
        if matched is None:
            controls.append(matched := control_of(arm, f"{CONTROL}({arm.name})"))
        longer = replace(
            control_of(arm, f"{CONTROL}+time({arm.name})"), time_of=(arm.name, matched.name)
        )
        rivals = (
            (longer.name, matched.name, CONTROL) if study.time_matched else (matched.name, CONTROL)
        )
        others.append(replace(arm, controls=rivals, matched=matched.name))
        if study.time_matched:
            others.append(longer)
    return [_against(arm, study.control) for arm in controls + others]


def _against(arm: Arm, control: str) -> Arm:
    """Put the user's chosen control first, and name each only once."""
    chosen = (control,) if arm.controls and control not in (CONTROL, arm.name) else ()
    return replace(arm, controls=tuple(dict.fromkeys((*chosen, *arm.controls))))
