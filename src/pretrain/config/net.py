"""The settings under `net`."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    PositiveInt,
)

from pretrain.config.schema import Auto, OneOrMore, Section

ActivationName = Literal["relu", "leaky_relu", "elu", "gelu", "sigmoid", "tanh", "linear"]


class NetConfig(Section):
    block: str
    widths: Annotated[list[PositiveInt], OneOrMore, Field(min_length=1)] | Auto
    dense: Annotated[list[PositiveInt], OneOrMore]
    activation: ActivationName | list[ActivationName]
    batch_norm: bool | Auto
    kernel: PositiveInt | list[PositiveInt] | Auto
    pool: PositiveInt | list[PositiveInt]
    options: dict[str, Any]
