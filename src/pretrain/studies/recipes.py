"""One arm of an experiment, as a run of its own. Nothing here imports torch."""

from collections.abc import Sequence

from pretrain.compose import Composer, key_of
from pretrain.errors import UserError
from pretrain.studies.settings import StudyConfig


def one_arm(composer: Composer, overrides: Sequence[str]) -> list[str]:
    """The overrides for the arm that `arm=NAME` chooses, or else the first, at the first budget."""
    rest = [override for override in overrides if key_of(override) != "arm"]
    chosen = [override.partition("=")[2] for override in overrides if override not in rest]
    experiment = [o for o in rest if key_of(o) == "experiment" and "," not in o]
    values = composer.values(experiment) if experiment else {}
    arms = values.get("arms") or {}
    if chosen and chosen[-1] not in arms:
        choices = f"choose from {', '.join(arms)}" if arms else "give an experiment that has arms"
        raise UserError(f"unknown arm {chosen[-1]}; {choices}")
    if not arms:
        return rest
    own = arms[chosen[-1]] if chosen else next(iter(arms.values()))
    own = [own] if isinstance(own, str) else own
    labels = values["labels"]
    budget = [f"labels={labels[0]}"] if isinstance(labels, list) else []
    typed = set(map(key_of, rest))
    dropped = [f"~{key}" for key in values if key in StudyConfig.model_fields and key != "labels"]
    return [*(o for o in (*budget, *own) if key_of(o) not in typed), *rest, *dropped]
