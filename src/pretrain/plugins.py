"""Finding the family or block class that a config names."""

import pkgutil
from typing import TypeVar

from pretrain.errors import UserError, one_line

T = TypeVar("T")


# Classes that were handed over in Python, by name. Those defined in a function cannot be imported.
registered: dict[str, type] = {}


def register(kind: type) -> str:
    """The name under which a config can refer to this class."""
    name = f"{kind.__module__}.{kind.__name__}"
    registered[name] = kind
    return name


def locate(path: str, base: type[T]) -> type[T]:
    try:
        found = registered.get(path) or pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot import {path} ({one_line(error)}); name it as module.Class, with the "
            "module installed, in the current folder or in --config-dir"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{path} must be a subclass of {base.__module__}.{base.__name__}")
    return found
