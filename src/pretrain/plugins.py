"""Finding the family or block class that a config names."""

import pkgutil
from typing import TypeVar

from pretrain.errors import UserError, one_line

T = TypeVar("T")


def locate(path: str, base: type[T]) -> type[T]:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot import {path} ({one_line(error)}); name it as module.Class, with the "
            "module installed, in the current folder or in --config-dir"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{path} must be a subclass of {base.__module__}.{base.__name__}")
    return found
