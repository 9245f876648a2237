"""One arm of an experiment, as a run or a search of its own. Nothing here imports torch."""

from collections.abc import Collection, Sequence

from pretrain.config.compose import Composer, key_of
from pretrain.config.study import ArmsConfig, StudyConfig
from pretrain.errors import UserError


def one_arm(composer: Composer, overrides: Sequence[str], kept: Collection[str] = ()) -> list[str]:
    """The overrides for the arm that `arm=NAME` chooses, or else the first, at the first budget.

    The experiment's keys that belong to a study are dropped, apart from those in `kept`.
    """
    typed = {key_of(override): override.partition("=")[2] for override in overrides}
    chosen, experiment = typed.get("arm"), typed.get("experiment")
    rest = [override for override in overrides if key_of(override) != "arm"]
    if not (experiment or chosen):
        return rest
    if not chosen and "," in str(experiment):
        # A grid over experiments, which composes each as it stands.
        return rest
    values = composer.values([f"experiment={experiment}"]) if experiment else {}
    arms = ArmsConfig.parse({"arms": values.get("arms", {})}).arms
    if chosen and chosen not in arms:
        choices = f"choose one of {', '.join(arms)}" if arms else "give an experiment that has arms"
        raise UserError(f"unknown arm {chosen}; {choices}")
    own = arms[chosen] if chosen else next(iter(arms.values()), [])
    if isinstance(labels := values["labels"], list) and labels:
        own = [f"labels={labels[0]}", *own]
    of_studies = StudyConfig.model_fields.keys() - {"labels", *kept}
    dropped = [f"~{key}" for key in values if key in of_studies]
    return [*(override for override in own if key_of(override) not in typed), *rest, *dropped]
