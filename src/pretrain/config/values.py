"""Python values as Hydra overrides, so that a call means what the same command would."""

import csv
import inspect
import io
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from pretrain.config.compose import CONFIGS, NAME_LISTS, TEXT_KEYS, quote
from pretrain.errors import UserError
from pretrain.plugins import register

# Mappings whose keys the user makes up, so that Hydra must be told to add them.
OPEN_MAPPINGS = ("net.options.", "slurm.options.", "search.")


def overrides_for(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """`{"net": {"widths": [8]}}` and `{"net.widths": [8]}` both give net.widths=[8]."""
    for name, value in values.items():
        key = prefix + name
        if key == "families" and isinstance(value, list | tuple):
            names = [getattr(family, "__name__", family) for family in value]
            if len(set(names)) < len(names):
                raise UserError(f"families has a name twice, in {names}; each arm needs its own")
        if key == "arms" and isinstance(value, Mapping):
            # As one value, because an arm's name may have spaces.
            arms = {arm: _arm_overrides(own) for arm, own in value.items()}
            yield f"++arms={_literal(key, arms)}"
        elif isinstance(value, Mapping):
            yield from overrides_for(value, f"{key}.")
        else:
            yield override_for(key, value)


def override_for(key: str, value: Any) -> str:
    """Text stands as it would on the command line, so it can be a search range."""
    if key == "net" and isinstance(value, type):
        key = "net.block"
    if hasattr(value, "tolist"):
        value = value.tolist()
    if key in TEXT_KEYS and value is not None:
        text = quote(fspath(value) if isinstance(value, PathLike) else str(value))
    elif key in NAME_LISTS and isinstance(value, list | tuple):
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(value)
        text = f"[{line.getvalue()}]"
    else:
        text = value if isinstance(value, str) else _literal(key, value)
    return f"++{key}={text}" if key.startswith(OPEN_MAPPINGS) else f"{key}={text}"


def _arm_overrides(own: Any) -> Any:
    return list(overrides_for(own)) if isinstance(own, Mapping) else own


def _literal(key: str, value: Any) -> str:
    if isinstance(value, type):
        return _family_option(value) if key in ("family", "families") else register(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{k}:{_literal(key, v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ",".join(_literal(key, item) for item in value) + "]"
    if hasattr(value, "tolist"):
        return _literal(key, value.tolist())
    if value is None:
        return "null"
    if isinstance(value, str | PathLike):
        return quote(fspath(value))
    if isinstance(value, int | float):
        return str(value).lower()
    raise UserError(f"{key} cannot be {value!r}; give text, a number, a list or a class")


def _family_option(kind: type) -> str:
    """Offer a family's class to Hydra as `family=ClassName`.

    It starts from the YAML file of its nearest shipped ancestor, and its `Settings` add the rest.
    """
    settings = getattr(kind, "Settings", None)
    if settings is None:
        raise UserError(f"{kind.__name__} must be a subclass of pretrain.families.base.Family")
    shipped = {node["family"]["_target_"]: node for node in _shipped_families()}
    ancestors = (f"{parent.__module__}.{parent.__name__}" for parent in kind.__mro__)
    node: dict[str, Any] = next((shipped[a] for a in ancestors if a in shipped), {"family": {}})
    for name, field in settings.model_fields.items():
        if not field.is_required() and name in inspect.get_annotations(settings):
            node["family"][name] = field.get_default(call_default_factory=True)
        else:
            # Hydra's mark for a value that the user must give.
            default = "???" if field.is_required() else field.get_default(call_default_factory=True)
            node["family"].setdefault(name, default)
    node["family"]["_target_"] = register(kind)
    ConfigStore.instance().store(kind.__name__, node, group="family", package="_global_")
    return kind.__name__


def _shipped_families() -> Iterator[dict[str, Any]]:
    """Each family's file, as if it were placed at the top of the config."""
    for path in (CONFIGS / "family").glob("*.yaml"):
        node: Any = OmegaConf.to_container(OmegaConf.load(path))
        yield node if "family" in node else {"family": node}
