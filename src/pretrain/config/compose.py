"""From command-line overrides to typed settings, through Hydra. Nothing here imports torch."""

import csv
import difflib
import itertools
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import hydra
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pretrain.config.run import RunConfig
from pretrain.config.study import MAX_JOBS, WorkersConfig
from pretrain.errors import UserError

Own = TypeVar("Own", bound=WorkersConfig)

_PACKAGE = Path(__file__).parents[1]
# Inside the package when installed from a wheel, and beside src/ in a checkout.
CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
)
# Values that are the user's own text, where Hydra's grammar would trip on a comma or a bracket.
TEXT_KEYS = {"out", "init", "model", "cache_dir", "backbone_baseline"} | {
    f"data.{key}"
    for key in (
        "root",
        "path",
        "test_path",
        "target",
        "group",
        "time",
        "sheet",
        "unlabelled",
        "text",
        "backbone",
        "label_file",
    )
}
# Lists of column names: a,b or [a,b], with quotes around a name that holds a comma.
NAME_LISTS = {"data.numeric", "data.categorical", "data.ignore", "data.missing"}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def escape(text: str) -> str:
    """Keep OmegaConf from reading `${` as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _unescape(text: str) -> str:
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", text)


def quote(text: str) -> str:
    return QuotedString(escape(text), Quote.single).with_quotes()


def parse_override(override: str) -> Override:
    return OverridesParser.create().parse_override(_protect(override))


@dataclass(frozen=True)
class Grid:
    overrides: Sequence[str]
    # The overrides and the settings of each job.
    jobs: Sequence[Sequence[str]]
    values: Sequence[dict[str, Any]]
    # The class of Hydra's launcher, if the user chose one.
    launcher: str

    def label(self, number: int) -> str:
        """What sets a job apart from the others."""
        return " ".join(o for o in self.jobs[number] if not all(o in job for job in self.jobs))


@dataclass(frozen=True)
class Composer:
    """Composes `primary`, with config groups from the user's folders and the package's."""

    primary: Path
    folders: Sequence[Path] = ()

    def extend_path(self) -> None:
        """Let the user's modules be imported."""
        for path in (self.primary, *self.folders):
            if not path.exists():
                raise UserError(f"{path} does not exist")
        own = [Path.cwd(), *(folder.absolute() for folder in self.folders)]
        # Last on the path, so that a stray file cannot stand in for an installed module.
        sys.path.extend(str(folder) for folder in own if str(folder) not in sys.path)

    @contextmanager
    def session(self, overrides: Sequence[str]) -> Iterator[list[str]]:
        """Start Hydra, and yield the overrides as it must be given them."""
        self.extend_path()
        search = ",".join(quote(f"file://{path.absolute()}") for path in (*self.folders, CONFIGS))
        # The caller may be a Hydra application itself, and there is one Hydra to a process.
        outer = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(
                str(self.primary.absolute().parent), version_base="1.3"
            ):
                yield [f"hydra.searchpath=[{search}]", *map(_protect, overrides)]
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(self._explain(error, overrides)) from error
        finally:
            GlobalHydra.instance().hydra = outer

    def values(self, overrides: Sequence[str]) -> dict[str, Any]:
        return self.values_and_search(overrides)[0]

    def values_and_search(self, overrides: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
        """The settings, and apart from them the default search space: an expression by key."""
        with self.session(overrides) as arguments:
            return plain(hydra.compose(self.primary.name, arguments))

    def family_keys(self, overrides: Sequence[str]) -> set[str]:
        """The keys under `family`, also those that still need a value."""
        with self.session(overrides) as arguments:
            return set(map(str, hydra.compose(self.primary.name, arguments).family))

    def run(self, overrides: Sequence[str]) -> RunConfig:
        return RunConfig.parse(self.values(overrides))

    def grid(self, overrides: Sequence[str]) -> Grid:
        with self.session(overrides) as arguments:
            running = GlobalHydra.instance().hydra
            assert running
            own = running.compose_config(self.primary.name, arguments, RunMode.MULTIRUN).hydra
            in_files = [f"{key}={text}" for key, text in (own.sweeper.get("params") or {}).items()]
            parsed = OverridesParser.create(running.config_loader).parse_overrides(
                in_files + arguments
            )
            count = math.prod(_value_count(override) for override in parsed)
            if count > MAX_JOBS:
                raise UserError(f"the grid has over {MAX_JOBS:,} jobs; give fewer values, or sweep")
            jobs = [job for batch in BasicSweeper.split_arguments(parsed, None) for job in batch]
            values = [plain(hydra.compose(self.primary.name, job))[0] for job in jobs]
            if not jobs:
                raise UserError("the grid has no jobs; give each key at least one value")
            launcher = own.launcher._target_.rpartition(".")[2]
        return Grid(overrides, jobs, values, "" if launcher == "BasicLauncher" else launcher)

    def multirun(self, task: Callable[[DictConfig], Any], overrides: Sequence[str]) -> list[Any]:
        """What `task` returns for each job of a grid, through Hydra's launcher."""
        with self.session(overrides) as arguments:
            running = GlobalHydra.instance().hydra
            assert running
            batches = running.multirun(self.primary.name, task, arguments)
        return [job.return_value for batch in batches for job in batch]

    def _explain(self, error: Exception, overrides: Sequence[str]) -> str:
        message = " ".join(str(error).split())
        if isinstance(error, MissingConfigException) and error.missing_cfg_file:
            group, _, name = error.missing_cfg_file.rpartition("/")
            options = ", ".join(error.options or []) or "none"
            return f"unknown {group or 'config'} {name}; choose from {options}, or add --config-dir"
        if isinstance(error, OverrideParseException):
            return f"cannot read {error.override}; write key=value, and a list as 'key=[a,b]'"
        if found := re.match(r"Ambiguous value for argument '(.*?)' 1\.", message):
            return f"{found[1]} has several values; write a list as [a,b], or use run -m or sweep"
        if found := re.match(r"Could not override '(.*?)'\. To append", message):
            groups = [o for o in overrides if (CONFIGS / key_of(o)).is_dir() and "," not in o]
            close = difflib.get_close_matches(found[1], list(_keys(self.values(groups))), n=1)
            advice = f"did you mean {close[0]}?" if close else "--cfg lists the keys"
            return f"unknown key {found[1]}; {advice}"
        return message.partition(" full_key:")[0]


def _value_count(override: Override) -> int:
    """How many values a key of a grid takes, counted no further than the limit."""
    if not override.is_discrete_sweep():
        return 1
    return sum(1 for _ in itertools.islice(override.sweep_iterator(), MAX_JOBS + 1))


def plain(config: DictConfig) -> tuple[dict[str, Any], dict[str, str]]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if "experiment" in values:
        raise UserError("an experiment's YAML file must start with the line: # @package _global_")
    search: dict[str, Any] = {}
    # A family's file that is not @package _global_ puts its space under `family`.
    for holder in (values, values.get("family")):
        if isinstance(holder, dict):
            space = holder.pop("search", None) or {}
            if not isinstance(space, dict):
                raise UserError("search must map keys to ranges, as in finetune.lr: interval(0, 1)")
            search |= flatten(space)
    return values, {key: str(text) for key, text in search.items() if text is not None}


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The same values under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        dotted = f"{prefix}{key}"
        flat |= flatten(value, f"{dotted}.") if isinstance(value, Mapping) else {dotted: value}
    return flat


def split_study(values: Mapping[str, Any], kind: type[Own]) -> tuple[Own, RunConfig]:
    """A study's own keys, and those of its runs. A comparison sets their budgets one by one."""
    own = {key: value for key, value in values.items() if key in kind.model_fields}
    runs = {key: value for key, value in values.items() if key not in own}
    return kind.parse(own), RunConfig.parse({"labels": "all"} | runs)


def from_yaml(path: Path) -> Any:
    """The values that `to_yaml` wrote. The file is only data: nothing in it is expanded."""
    content = path.read_bytes()
    try:
        # A few nested aliases can stand for billions of values.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(content, _Loader)):
            raise UserError(f"{path} has YAML aliases, which pretrain never writes; remove them")
        return _map_text(yaml.load(content, _Loader), _unescape)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is damaged") from error


_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class _Dumper(yaml.SafeDumper):
    """Quotes text such as 1e3, which OmegaConf reads as a number. Far faster than OmegaConf's."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+$"), list("-+.0123456789")
)


def to_yaml(values: Mapping[str, Any]) -> str:
    """YAML from which Hydra composes the same values again."""
    escaped = _map_text(values, escape)
    return yaml.dump(escaped, Dumper=_Dumper, allow_unicode=True, sort_keys=False)


def _protect(override: str) -> str:
    key, equals, value = override.partition("=")
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if key_of(key) in TEXT_KEYS and equals and not quoted and value != "null":
        return f"{key}={quote(value)}"
    if key_of(key) in NAME_LISTS and equals:
        listed = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        mark = "'" if re.search(r"(^|, *)'", listed) else '"'
        names = next(csv.reader([listed], quotechar=mark, skipinitialspace=True), [])
        return f"{key}=[{','.join(map(quote, names))}]"
    return override


def _keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, Mapping):
            yield from _keys(value, f"{prefix}{key}.")
