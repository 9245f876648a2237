"""Search spaces, written in Hydra's sweep grammar. Nothing here imports torch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from pretrain.config.compose import Composer, key_of, parse_override, split_study
from pretrain.config.run import RunConfig
from pretrain.config.study import SHARED_KEYS, SweepConfig
from pretrain.errors import UserError

# Keys under `finetune` that act only on pretrained blocks.
SHARE_KEYS = ("encoder_share", "default_share")


@dataclass(frozen=True)
class Dimension:
    """The values that one key may take: `choices`, or else a number from `low` to `high`."""

    # As in `name=expression`; the name keeps a leading +.
    name: str
    expression: str
    # Each value under the text that sets it.
    choices: Mapping[str, Any] | None = None
    low: float = 0
    high: float = 0
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def override(self, drawn: Any) -> str:
        return f"{self.name}={drawn if self.choices else self.value(drawn)}"

    def value(self, drawn: Any) -> Any:
        if self.choices:
            return self.choices[drawn]
        # Three digits of the interval are all that a search can tell apart, and can be typed.
        rounded = float(f"{drawn:.3g}")
        if self.whole or not self.low <= rounded <= self.high:
            return drawn
        return rounded

    def locate(self, value: Any) -> Any:
        """The draw that gives `value`, or None."""
        if self.choices:
            return next((text for text, choice in self.choices.items() if choice == value), None)
        kinds = (int,) if self.whole else (int, float)
        inside = type(value) in kinds and self.low <= value <= self.high
        return value if inside and self.value(value) == value else None


Space = dict[str, Dimension]


@dataclass(frozen=True)
class Tunable:
    """Settings that a search can vary."""

    # From a trial's overrides.
    configure: Callable[[tuple[str, ...]], RunConfig]
    default: Space
    # From the command line; it replaces `default`.
    own: Space
    # Keys of `default` that are searched beside `own` all the same.
    kept: Collection[str] = ()


def split_space(overrides: Sequence[str]) -> tuple[list[str], Space]:
    """The overrides that fix a value, and the space that the others span."""
    fixed, space = [], {}
    for override in overrides:
        key = key_of(override)
        if dimension := _dimension(override):
            if key.split(".")[0] in {*SHARED_KEYS, "device", "threads", "search"}:
                raise UserError(
                    f"{key} cannot be searched, since all trials share it; give one value"
                )
            space[key] = dimension
        else:
            fixed.append(override)
            space.pop(key, None)
    return fixed, space


def default_space(search: Mapping[str, str], fixed: Sequence[str]) -> Space:
    """The space that the config files give, without the keys that `fixed` sets."""
    taken = set(map(key_of, fixed))
    wanted = [f"{key}={text}" for key, text in search.items() if key_of(key) not in taken]
    others, space = split_space(wanted)
    if others:
        raise UserError(
            f"under search, {others[0]} is no range; write interval(a,b) or choice(a,b)"
        )
    return space


def reaches_control(key: str, control: RunConfig) -> bool:
    """Whether a key still has an effect once pretraining is taken away."""
    section, _, name = key.partition(".")
    if section == "family":
        # Some families build their blocks from their own keys.
        return name in control.net.options
    pretraining = ("stages", "layerwise", "unrolled", "joint")
    return section not in pretraining and not (section == "finetune" and name in SHARE_KEYS)


def examples(space: Space) -> list[str]:
    """An override for each key, with which to check that the keys exist."""
    return [d.override(next(iter(d.choices)) if d.choices else d.low) for d in space.values()]


def compose_sweep(
    composer: Composer, overrides: Sequence[str]
) -> tuple[SweepConfig, RunConfig, Tunable]:
    fixed, own = split_space(overrides)
    # A searched family decides which other keys there are.
    composer.values([*fixed, *examples(own)])
    values, search = composer.values_and_search(fixed)

    def configure(drawn: tuple[str, ...]) -> RunConfig:
        return split_study(composer.values([*fixed, *drawn]), SweepConfig)[1]

    return *split_study(values, SweepConfig), Tunable(configure, default_space(search, fixed), own)


def _dimension(override: str) -> Dimension | None:
    try:
        parsed = parse_override(override)
    except HydraException:
        # Composing explains what is wrong with it.
        return None
    if not parsed.is_sweep_override():
        return None
    name, _, expression = override.partition("=")
    sweep: Any = parsed.value()
    log = "log" in getattr(sweep, "tags", ())
    if parsed.is_interval_sweep():
        low, high = sweep.start, sweep.end
    elif parsed.is_range_sweep() and type(sweep.start) is int and sweep.step == 1:
        low, high = sweep.start, sweep.stop - 1
    else:
        return Dimension(name, expression, _choices(parsed, override))
    if low > high or (log and low <= 0):
        raise UserError(f"{override} must go from low to high, and above 0 on a log scale")
    return Dimension(name, expression, low=low, high=high, log=log)


def _choices(parsed: Override, override: str) -> dict[str, Any]:
    listed = parsed.is_range_sweep() or "glob(" not in override
    if not listed or not (texts := list(parsed.sweep_string_iterator())):
        raise UserError(f"{override} lists no values; write a,b or range(a,b) or interval(a,b)")
    values = {text: parse_override(f"key={text}").value() for text in texts}
    return {text.lower() if isinstance(v, bool) else text: v for text, v in values.items()}
