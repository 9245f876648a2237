"""The arms of a comparison, and the controls that each must beat. Nothing here imports torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pretrain.compose import CONFIGS, Composer, key_of, split_study
from pretrain.config import FamilyConfig, RunConfig
from pretrain.errors import UserError
from pretrain.studies.settings import StudyConfig

CONTROL = "none"
BASELINES = ("linear", "trees", "constant")
# Arms are paired row by row and seed by seed, so none may have its own value of these.
SHARED_KEYS = {"data", "seed", "score_on", "out", "init", *StudyConfig.model_fields}

Kind = Literal["control", "pretrained", "baseline"]


@dataclass(frozen=True)
class Arm:
    name: str
    config: RunConfig
    # The arms that it must beat, the most closely matched first.
    controls: tuple[str, ...] = ()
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
    for_families = [o for o in overrides if key_of(o).startswith("family.")]
    common = [o for o in overrides if o not in for_families]
    study, base = split_study(composer.values([*common, f"family={CONTROL}"]))
    if base.init:
        raise UserError("compare starts every arm from random weights; init goes with run")
    no_family = FamilyConfig.parse({"_target_": base.family.target})

    configs, unused = {}, set(for_families)
    for name, own in _definitions(study).items():
        values = composer.values([*common, *own])
        fitting = [o for o in for_families if key_of(o).split(".")[1] in values["family"]]
        unused -= set(fitting)
        if fitting:
            values = composer.values([*common, *fitting, *own])
        configs[name] = split_study(values)[1]
        if not configs[name].supervised_stage:
            raise UserError(f"arm {name} is never scored; end its stages with finetune or joint")
    if unused:
        raise UserError(f"unknown key {key_of(min(unused))}: no family in this comparison has it")
    return study, _with_controls(configs, base, no_family, study)


def _definitions(study: StudyConfig) -> dict[str, list[str]]:
    families = study.families
    if families == "auto":
        families = [] if study.arms else study.usual_families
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
    definitions = {name: [f"family={name}"] for name in families if name != CONTROL} | study.arms
    if not definitions and CONTROL not in families:
        raise UserError("there is nothing to compare; give families or arms")
    if study.control not in (CONTROL, *definitions):
        raise UserError(
            f"control={study.control} is no arm; choose from {CONTROL}, {', '.join(definitions)}"
        )
    return definitions


def _with_controls(
    configs: dict[str, RunConfig], base: RunConfig, no_family: FamilyConfig, study: StudyConfig
) -> list[Arm]:
    def without_pretraining(config: RunConfig) -> RunConfig:
        if config.joint.own_control and config.supervised_stage == "joint":
            return config.but(stages=["joint"], joint=config.joint.but(weight=0.0))
        unused = {key: getattr(base, key) for key in ("layerwise", "unrolled", "joint")}
        finetune = config.finetune.but(encoder_share=base.finetune.encoder_share)
        return config.but(family=no_family, stages=["finetune"], finetune=finetune, **unused)

    controls = [Arm(CONTROL, without_pretraining(base))]
    arms = [Arm(name, config, (CONTROL,)) for name, config in configs.items()]
    controls += [arm for arm in arms if arm.kind == "control"]
    others = []
    for arm in arms:
        if arm.kind == "control":
            continue
        wanted = without_pretraining(arm.config)
        matched = next((c for c in controls if without_pretraining(c.config) == wanted), None)
        if matched is None:
            controls.append(matched := Arm(f"{CONTROL}({arm.name})", wanted))
        longer = Arm(f"{CONTROL}+time({arm.name})", wanted, time_of=(arm.name, matched.name))
        rivals = (
            (longer.name, matched.name, CONTROL) if study.time_matched else (matched.name, CONTROL)
        )
        others.append(replace(arm, controls=rivals))
        if study.time_matched:
            others.append(longer)
    return [_against(arm, study.control) for arm in controls + others]


def _against(arm: Arm, control: str) -> Arm:
    """Put the user's chosen control first, and name each only once."""
    chosen = (control,) if arm.controls and control not in (CONTROL, arm.name) else ()
    return replace(arm, controls=tuple(dict.fromkeys((*chosen, *arm.controls))))
