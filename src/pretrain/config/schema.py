"""The base of every typed config section, and one-line messages for values that do not fit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pretrain.errors import UserError

Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, lt=1)]
OpenFraction = Annotated[float, Field(gt=0, lt=1)]
# Made absolute at once, so that a saved config replays from any folder.
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
# In YAML, a column named 2024 is a number.
Text = Annotated[str, Field(coerce_numbers_to_str=True)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], under: str = "") -> Self:
        """Validate `values`, which the user knows by keys that start with `under`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(_explain(error, values, under)) from None

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def fill(self, **defaults: Any) -> Self:
        """A copy in which each of the given keys that is `auto` has its default."""
        return self.but(**{k: value for k, value in defaults.items() if getattr(self, k) == "auto"})


def _explain(error: ValidationError, values: Mapping[str, Any], under: str) -> str:
    problems = error.errors()
    first = problems[0]
    key, value = _follow(first["loc"], values)
    if first["type"] == "extra_forbidden":
        return f"unknown key {under}{key}; --cfg lists the keys"
    if first["type"] == "missing":
        return f"{under}{'.'.join(map(str, first['loc']))} needs a value"
    # A union fails once per alternative, and the user needs to hear them all.
    wanted = dict.fromkeys(
        problem["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable")[0]
        for problem in problems
        if _follow(problem["loc"], values)[0] == key
    )
    return f"{under}{key}={value}: {' or '.join(wanted).replace(' or should be ', ' or ')}"


def _follow(location: tuple[int | str, ...], values: Any) -> tuple[str, Any]:
    """The dotted key and value at `location`, which may go on into union tags and list indices."""
    keys = []
    for key in location:
        if not isinstance(values, Mapping) or key not in values:
            break
        keys.append(str(key))
        values = values[key]
    return ".".join(keys), values
