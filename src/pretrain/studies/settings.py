"""The keys that a study adds to those of a run. Nothing here imports torch."""

from typing import Annotated

from pydantic import Field, PositiveInt

from pretrain.config import Budget, OneOrMore
from pretrain.schema import Auto, Section


class StudyConfig(Section):
    """The keys that `compare` adds to those of a run."""

    families: Auto | Annotated[list[str], OneOrMore]
    usual_families: list[str]
    arms: dict[str, Annotated[list[str], OneOrMore]]
    labels: Auto | Annotated[list[Budget], OneOrMore, Field(min_length=1)]
    control: str
    seeds: PositiveInt
    baselines: bool
    time_matched: bool
