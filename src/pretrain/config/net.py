"""The settings under `net`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from pretrain.config.schema import Auto, OneOrMore, Section

ActivationName = Literal["relu", "leaky_relu", "elu", "gelu", "sigmoid", "tanh", "linear"]
# Whose codes the head reads: the top block's, or those of all blocks side by side.
Readout = Literal["top", "all"]


class NetConfig(Section):
    block: str
    widths: Annotated[list[PositiveInt], OneOrMore, Field(min_length=1)] | Auto
    dense: Annotated[list[PositiveInt], OneOrMore]
    activation: ActivationName | list[ActivationName]
    batch_norm: bool | Auto
    kernel: PositiveInt | list[PositiveInt] | Auto
    pool: PositiveInt | list[PositiveInt] | Auto
    dilation: PositiveInt | list[PositiveInt] = 1
    standardise: bool = False
    readout: Readout | Auto = "top"
    options: dict[str, Any]
