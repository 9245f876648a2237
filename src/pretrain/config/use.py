"""The settings of the commands that use a saved model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from pretrain.config.data import Reading
from pretrain.config.schema import Location, OneOrMore, Section


class InputConfig(Reading):
    path: Location | None


class UseConfig(Section):
    """The settings of the commands that use a saved run."""

    model: Location
    data: InputConfig
    out: Location | None
    block: PositiveInt | Literal["top", "latent"]
    pretrained: bool
    blanks_only: bool
    check_scale: bool
    count: Annotated[int, Field(gt=0, le=1_000_000)]
    seed: NonNegativeInt
    device: str
    imports: Annotated[list[str], OneOrMore]
