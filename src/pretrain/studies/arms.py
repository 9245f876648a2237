"""The arms of a comparison, composed from its overrides. Nothing here imports torch."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pretrain.config.compose import CONFIGS, key_of, split_study
from pretrain.config.request import Request, section_of
from pretrain.config.run import RunConfig
from pretrain.config.space import Tunable, default_space, examples, split_space
from pretrain.config.study import SHARED_KEYS, KindDefaults, StudyConfig
from pretrain.errors import UserError
from pretrain.studies.design import LINEAR, SELF_TRAINING, Role

CONTROL = "none"
CONSTANT = "constant"
BACKBONE = "backbone"
# Between the names of the arms in an average.
JOINER = "+"
RESERVED_NAMES = (CONTROL, CONSTANT, LINEAR, "trees", SELF_TRAINING, BACKBONE)
# If the user sets any of these, the families keep the network and stages that `run` gives them.
NETWORK_KEYS = {"net", "stages", "experiment", "layerwise", "unrolled", "finetune"}


@dataclass(frozen=True)
class Arm:
    name: str
    role: Role
    config: RunConfig
    tunable: Tunable
    # The arms that it must beat, the most closely matched first.
    controls: tuple[str, ...] = ()
    # For a pretrained arm: the control with its network and fine-tuning.
    matched_control: str | None = None
    # For a control with extra steps: the arm whose time it gets, and the control that it extends.
    time_of: tuple[str, str] | None = None
    # For an arm with a lower fine-tuning rate, and its control: `encoder_lr` by label budget.
    encoder_rates: Mapping[int, float] = field(default_factory=dict)

    def config_at(self, budget: int) -> RunConfig:
        rate = self.encoder_rates.get(budget, self.config.finetune.encoder_lr)
        return self.config.but(labels=budget, finetune=self.config.finetune.but(encoder_lr=rate))


class ArmComposer:
    """Composes a comparison's own keys at once, and its arms when the kind of data is known."""

    def __init__(self, request: Request) -> None:
        self.composer = request.composer
        self.fixed, self.searched = split_space(request.overrides)
        self.for_families = [o for o in self.fixed if section_of(o) == "family"]
        self.common = [o for o in self.fixed if o not in self.for_families]
        self.chose_network = bool(NETWORK_KEYS & set(map(section_of, request.typed)))
        self._compose = cache(self._compose_afresh)
        self.study, self.base = split_study(self._compose(f"family={CONTROL}")[0], StudyConfig)
        if self.base.init:
            raise UserError("compare starts every arm from random weights; init goes with run")
        if self.searched and not self.study.trials:
            raise UserError(
                f"{min(self.searched)} has several values; "
                "write a list as [a,b], or search with trials=20"
            )
        if self.study.trials and self.base.score_on == "validation":
            raise UserError("trials choose on the validation rows, so they need score_on=test")
        if self.study.trials and self.study.folds not in ("auto", 0):
            raise UserError("trials would tune on the rows that folds score; use folds=0")

    def control(self) -> Arm:
        return self._arm(CONTROL, [f"family={CONTROL}"])

    def self_training(self, defaults: KindDefaults) -> Arm:
        own = [f"family={CONTROL}", "stages=[finetune]", *defaults.self_training_overrides]
        return self._arm(SELF_TRAINING, own, "baseline")

    def arms(self, defaults: KindDefaults) -> list[Arm]:
        """The families and the named arms, without the controls that they need."""
        arms = [self._arm(name, own) for name, own in self._definitions(defaults).items()]
        for arm in arms:
            if not arm.config.supervised_stage:
                raise UserError(
                    f"arm {arm.name} is never scored; end its stages with finetune, joint or probe"
                )
        for key in sorted({*map(key_of, self.for_families), *self.searched}):
            taken = any(_has_key(arm.config.family.model_dump(), key) for arm in arms)
            if key.startswith("family.") and not taken:
                raise UserError(f"unknown key {key}: no family in this comparison has it")
        return arms

    def averages(self, defaults: KindDefaults, arms: Iterable[str]) -> list[str]:
        """By default, a family that was put on another network is averaged with the control."""
        if self.study.averages != "auto":
            return self.study.averages
        if self.chose_network or not defaults.averages:
            return []
        moved = defaults.networks.keys() - self.study.arms.keys()
        return [f"{name}{JOINER}{CONTROL}" for name in arms if name in moved]

    def _compose_afresh(self, *own: str) -> tuple[dict[str, Any], dict[str, str]]:
        return self.composer.values_and_search([*self.common, *own])

    def _arm(self, name: str, own: list[str], role: Role | None = None) -> Arm:
        # A family's keys go only to the arms whose family has them.
        family = self.composer.family_keys([*self.common, *own]) if self._sets_family else ()
        fitting = [o for o in self.for_families if _has_key(family, key_of(o))]
        own_keys = set(map(key_of, own))
        space = {
            key: dimension
            for key, dimension in self.searched.items()
            if _has_key(family, key) and key not in own_keys
        }

        def configure(drawn: tuple[str, ...]) -> RunConfig:
            return split_study(self._compose(*fitting, *own, *drawn)[0], StudyConfig)[1]

        if space:
            self._compose(*fitting, *own, *examples(space))
        search = self._compose(*fitting, *own)[1]
        default = default_space(search, [*self.fixed, *own]) if self.study.trials else {}
        config = configure(())
        return Arm(name, role or role_of(config), config, Tunable(configure, default, space))

    @property
    def _sets_family(self) -> bool:
        return bool(self.for_families or self.searched)

    def _definitions(self, defaults: KindDefaults) -> dict[str, list[str]]:
        """The overrides of each arm."""
        study, families = self.study, self.study.families
        if families == "auto":
            families = [] if study.arms else defaults.families
        if families == ["all"]:
            families = sorted(path.stem for path in (CONFIGS / "family").glob("*.yaml"))
        networks = {} if self.chose_network else defaults.networks
        definitions = {
            name: [f"family={name}", *networks.get(name, ())]
            for name in families
            if name != CONTROL
        }
        for name, own in study.arms.items():
            _check_named_arm(name, own, families)
            # The command line's stages are for the arms that pretrain.
            definitions[name] = ["stages=[finetune]", *own] if f"family={CONTROL}" in own else own
        if not definitions and CONTROL not in families:
            raise UserError("there is nothing to compare; give families or arms")
        if study.control not in (CONTROL, *definitions):
            choices = ", ".join([CONTROL, *definitions])
            raise UserError(f"control={study.control} is no arm; choose from {choices}")
        return definitions


def role_of(config: RunConfig) -> Role:
    """An arm is a control if its family's loss never reaches the weights."""
    trains_jointly = "joint" in config.stages and config.joint.weight > 0
    return "pretrained" if config.pretraining_stages or trains_jointly else "control"


def _has_key(family: Any, key: str) -> bool:
    """Whether an arm takes `key`, given the keys of its family."""
    section, _, rest = key.partition(".")
    return section != "family" or rest.partition(".")[0] in family


def _check_named_arm(name: str, own: list[str], families: list[str]) -> None:
    if name in (*RESERVED_NAMES, *families):
        raise UserError(f"the name {name} is taken in this comparison; rename that arm")
    # The name becomes a folder and a spreadsheet cell.
    if not re.fullmatch(r"\w[\w .+-]{0,59}", name):
        raise UserError(f"arm name {name!r} must be up to 60 letters, digits, spaces or _.+-")
    for override in own:
        if section_of(override) in SHARED_KEYS:
            raise UserError(f"arm {name} sets {override}; all arms share it, so set it once")
