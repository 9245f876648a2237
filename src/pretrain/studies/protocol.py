"""A comparison's protocol: its arms, budgets, folds and measure, settled before anything trains."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pretrain.config.run import RunConfig
from pretrain.config.study import KindDefaults, StudyConfig, WorkersConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.execution.resources import Resources
from pretrain.studies.arms import BACKBONE, CONSTANT, CONTROL, Arm, ArmComposer
from pretrain.studies.averages import with_averaged_controls
from pretrain.studies.controls import with_controls
from pretrain.studies.design import LINEAR, ArmRole, Design, Role
from pretrain.studies.inputs import RunInputs
from pretrain.studies.measures import choose_measure
from pretrain.studies.reading import network_name, target_name
from pretrain.studies.scoring import choose_folds, equal_budget, scored_rows, without_test_rows
from pretrain.studies.tuning import trial_seeds
from pretrain.studies.wording import listed
from pretrain.training.plan import Plan, planned_steps

LARGE_DATA_ROWS = 10_000
# For the time left: a classical model takes about as long as this many steps.
BASELINE_STEPS = 100
# And the probe, which takes no steps, as long as this many.
PROBE_STEPS = 500
# A later command in the same folder may have other entries in these.
MAY_GROW = ("arm", "search", "backbone_baseline")


class RunKey(NamedTuple):
    arm: str
    labels: int
    seed: int


class StudyProtocol:
    def __init__(
        self, composer: ArmComposer, inputs: RunInputs, resources: Resources, typed: set[str]
    ) -> None:
        self.study, self.resources = composer.study, resources
        study, base = self.study, composer.base
        # Trials would tune on the rows that cross-validation scores.
        self.folds = 0 if study.trials else choose_folds(study, base, inputs, typed)
        self.data = data = inputs.whole() if self.folds else inputs.holdout(base)
        if not data.label_count or not (self.folds or len(data.scored.rows)):
            raise UserError(
                f"compare needs labelled training and test rows in {data.name}; set data.target"
            )
        self.scored = scored_rows(base, inputs, self.folds)
        self.measure = choose_measure(
            study.measure, self.scored.targets, data.classes, bool(self.folds)
        )
        self.budgets = choose_budgets(study, data, self.folds)
        self.seeds = range(base.seed, base.seed + study.seeds)
        self.plans: dict[tuple[str, int], Plan] = {}
        kind = "photographs" if data.preprocessing.photographs else data.preprocessing.kind
        defaults = study.by_kind[kind]
        self.arms = {arm.name: arm for arm in self._arms(composer, defaults)}
        averages = composer.averages(defaults, self.arms)
        self.averages = with_averaged_controls(averages, self.arms, study.control)
        self.base = self.arms[CONTROL].config
        self._kinds_baselines = data.preprocessing.baselines(data.pool) if study.baselines else {}
        self.baselines = self._baselines()
        if study.backbone_baseline:
            # Here, so that a wrong name is refused at once and the features are computed once.
            features = inputs.through_backbone(study.backbone_baseline)
            _ = features.whole() if self.folds else features.holdout(base)
        if self.folds:
            splits = inputs.folds(base, self.folds)
            smallest = min(splits, key=lambda split: split.label_count)
            self._check(self.arms[CONTROL], equal_budget(base, splits).labels, smallest)
        self.steps = {
            (name, budget): self._steps(self._plan(arm, budget))
            for name, arm in self.arms.items()
            for budget in self.budgets
        }

    @property
    def keys(self) -> list[RunKey]:
        """Every run and average, in the order of runs.csv."""
        return [
            RunKey(name, budget, seed)
            for seed in self.seeds
            for name in (*self.arms, *self.averages, *self.baselines)
            for budget in self.budgets
        ]

    def members_of(self, key: RunKey) -> list[RunKey]:
        """The runs that an average takes its predictions from; for any other key, itself."""
        names = self.averages[key.arm].members if key.arm in self.averages else [key.arm]
        return [key._replace(arm=name) for name in names]

    def steps_of(self, key: RunKey) -> float:
        return self.steps.get((key.arm, key.labels), BASELINE_STEPS * max(1, self.folds))

    def folder_of(self, key: RunKey) -> Path:
        """Relative to the comparison's folder."""
        kind = "runs" if key.arm in self.arms else "baselines"
        return Path(kind, key.arm, f"labels-{key.labels}", f"seed-{key.seed}")

    def config_of(self, key: RunKey, arm_config: RunConfig) -> RunConfig:
        config = self.resources.assign(arm_config).but(labels=key.labels, seed=key.seed)
        if self.folds:
            return without_test_rows(config)
        # Calibrating trains further models, so it is kept for the runs that can become best/,
        # which are chosen by those models' scores.
        candidate = (key.labels, key.seed) == (self.budgets[-1], self.seeds[0])
        return config.but(finetune=config.finetune.but(calibrate=candidate))

    def baseline_config(self, key: RunKey) -> RunConfig:
        config = self.config_of(key, self.base)
        # Only a model that can be saved needs the split by which best/ is chosen.
        return (
            config
            if key.arm == LINEAR
            else config.but(finetune=config.finetune.but(calibrate=False))
        )

    def settings(self) -> dict[str, Any]:
        """What a later command in the same folder must repeat.

        Seeds and budgets are not among it, since each run has a folder of its own.
        """
        study = self.study
        # The user's keys come first, since a refusal names the first key that differs.
        settings = self.resources.assign(self.base).settings_on_any_device()
        settings |= {"folds": self.folds, "measure": self.measure, "trials": study.trials}
        if study.trials:
            settings |= {"generation": study.generation, "seeds of a trial": trial_seeds(study)}
        if study.backbone_baseline:
            settings["backbone_baseline"] = {"name": study.backbone_baseline}
        settings["arm"] = {
            name: arm.config.settings_on_any_device() for name, arm in self.arms.items()
        }
        # A backbone of the same name may have been updated.
        settings["backbone"] = self.data.preprocessing.model_dump(mode="json").get("backbone")
        return settings

    def design(self) -> Design:
        roles = {name: self._role(arm) for name, arm in self.arms.items()}
        for name, (members, role) in self.averages.items():
            roles[name] = replace(role, slower=any(roles[member].slower for member in members))
        roles = {name: roles[name] for name in sorted(roles, key=lambda n: self._rank(n, roles[n]))}
        roles |= dict.fromkeys(self.baselines, ArmRole("baseline", (CONTROL,)))
        if self.study.backbone_baseline:
            description = "a linear model on the frozen features of a public pretrained model"
            roles[BACKBONE] = ArmRole("baseline", (CONTROL,), description)
        plan = self.plans[CONTROL, self.budgets[0]]
        return Design(
            self.data.name,
            roles,
            self.measure,
            planned_runs=len(self.keys),
            folds=self.folds,
            training_labels=self.data.label_count,
            score_on=self.base.score_on,
            target="" if self.data.classes else target_name(self.base.data.target),
            network=network_name(plan.model_dump()),
            warnings=list(self.data.warnings),
            settings=self._own_settings,
            linear=next(
                (name for name, b in self._kinds_baselines.items() if b.model == "linear"), LINEAR
            ),
        )

    def _rank(self, name: str, arm: ArmRole) -> int:
        """The table has controls first and baselines last. A time-matched one follows its arm."""
        time_matched = name in self.arms and self.arms[name].time_of
        return get_args(Role).index("pretrained" if time_matched else arm.role)

    @property
    def _own_settings(self) -> dict[str, Any]:
        resolved = self.study.but(labels=self.budgets, folds=self.folds, measure=self.measure)
        return resolved.model_dump(exclude={*WorkersConfig.model_fields, "by_kind"})

    def _arms(self, composer: ArmComposer, defaults: KindDefaults) -> list[Arm]:
        study, inputs = self.study, self.data.preprocessing
        arms = composer.arms(defaults)
        if study.families == ["all"]:
            arms = [arm for arm in arms if arm.name in study.arms or self._suits_data(arm)]
        arms = with_controls(
            arms, composer.control(), study, composer.searched, inputs, self._rates_to_match
        )
        by_default = defaults.self_training and study.baselines
        if by_default if study.self_training == "auto" else study.self_training:
            arms.append(replace(composer.self_training(defaults), controls=(CONTROL,)))
        return arms

    def _rates_to_match(self, arm: Arm) -> dict[int, float]:
        """A lower rate alone can prevent overfitting, and would pass for a gain from pretraining.

        On images, slow random blocks are no rival. And a tuned control searches its own rate.
        """
        needless = self.data.preprocessing.kind == "image" or self.study.trials
        return {} if needless else self._lower_rates(arm)

    def _lower_rates(self, arm: Arm) -> dict[int, float]:
        """By budget, where pretrained blocks are given a lower rate than random ones would be."""
        if arm.config.finetune.encoder_lr != "auto" or arm.config.supervised_stage == "probe":
            return {}
        stages = {budget: self._plan(arm, budget).finetune for budget in self.budgets}
        return {budget: s.encoder_lr for budget, s in stages.items() if s.encoder_lr != s.lr}

    def _plan(self, arm: Arm, budget: int) -> Plan:
        if (arm.name, budget) not in self.plans:
            self.plans[arm.name, budget] = self._check(arm, budget, self.data)
        return self.plans[arm.name, budget]

    def _role(self, arm: Arm) -> ArmRole:
        if arm.time_of:
            description = "{1}, fine-tuned for as long as {0} takes in all".format(*arm.time_of)
            return ArmRole(arm.role, arm.controls, description)
        if arm.name != CONTROL and not arm.controls:
            served = listed(name for name, other in self.arms.items() if arm.name in other.controls)
            network = network_name(self._plan(arm, self.budgets[-1]).model_dump())
            return ArmRole(
                arm.role, (), f"the control of {served}, from random weights ({network})"
            )
        slowed = bool(self._lower_rates(arm)) and not self.study.trials
        return ArmRole(arm.role, arm.controls, slower=slowed and not self._rates_to_match(arm))

    def _suits_data(self, arm: Arm) -> bool:
        try:
            self._plan(arm, self.budgets[-1])
        except UserError:
            return False
        return True

    def _baselines(self) -> list[str]:
        names = [*self._kinds_baselines, CONSTANT]
        names = names if self.study.baselines else []
        for name in set(names) & set(self.arms):
            raise UserError(f"the name {name} is taken in this comparison; rename that arm")
        return [*names, BACKBONE] if self.study.backbone_baseline else names

    def _check(self, arm: Arm, budget: int | str, data: Dataset) -> Plan:
        try:
            return self.resources.check(arm.config.but(labels=budget), data)
        except UserError as error:
            if arm.name == CONTROL:
                raise
            raise UserError(f"{arm.name}: {error}") from error

    def _steps(self, plan: Plan) -> float:
        pretraining, supervised = planned_steps(plan, self.data)
        if "probe" in plan.stages:
            supervised += PROBE_STEPS
        models = 1 + self.folds
        pretrainings = 1 if self.data.shared_pool else models
        return pretraining * pretrainings / len(self.budgets) + supervised * models


def choose_budgets(study: StudyConfig, data: Dataset, folds: int) -> list[int]:
    if study.labels != "auto":
        return sorted({data.label_count if n == "all" else n for n in study.labels})
    if folds:
        return [data.label_count]
    defaults = (100, 1000) if len(data.pool) >= LARGE_DATA_ROWS else (30, 100)
    # Many classes raise the budgets, so that each class still has a few labels.
    factor = max(1, math.ceil(3 * len(data.classes or ()) / defaults[0]))
    return sorted({min(factor * n, data.label_count) for n in defaults})
