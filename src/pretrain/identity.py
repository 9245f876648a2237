"""Whether two pieces of work are the same: their settings, their data and their source code.

The stage cache, resuming and showing a finished result all rest on the digests made here.
"""

import ast
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType
from typing import Any

from pydantic import BaseModel, Field

from pretrain.digests import digest_of

PACKAGE = Path(__file__).parent
# The packages whose code decides the weights of a pretrained stage.
TRAINING_CODE = ("config", "data", "families", "nets", "training")


@cache
def release() -> str:
    return version("pretrain")


class WorkIdentity(BaseModel):
    """What a command was started with, as `started.json` holds it."""

    command: str
    settings: dict[str, Any]
    # A digest of the rows and their labels.
    data: str | None = None
    # From `code_digests`. Folders saved by 0.2.0 have neither this nor a release.
    code: dict[str, str] = Field(default_factory=dict)
    release: str | None = None


def shipped(kind: type) -> bool:
    return kind.__module__.startswith("pretrain.")


def has_source_file(kind: type) -> bool:
    """False for a class that was defined in a notebook, in the main script or in a function."""
    own_module = kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__
    return own_module and _file(kind.__module__) is not None


@cache
def package_digest() -> str:
    files = [path for name in TRAINING_CODE for path in (PACKAGE / name).rglob("*.py")]
    return digest_of(*sorted(map(_file_digest, (*files, *PACKAGE.glob("*.py")))))


def code_digest(module: object) -> str:
    """One digest of the source behind a family or a block."""
    kind = type(module)
    return digest_of(kind.__qualname__, sorted(code_digests([kind]).items()))


def code_digests(kinds: Iterable[type]) -> dict[str, str]:
    """A digest of each source file behind these classes, by a name that holds no local path."""
    return {name: digest for kind in kinds for name, digest in _class_digests(kind).items()}


def _class_digests(kind: type) -> dict[str, str]:
    digests: dict[str, str] = {}
    for parent in kind.__mro__:
        if parent.__module__.partition(".")[0] in ("builtins", "torch"):
            continue
        if has_source_file(parent):
            digests |= _file_digests(parent)
        else:
            digests[f"class {parent.__name__}"] = digest_of(
                _compiled(parent, parent.__module__, set())
            )
    return digests


# Once for each class, since an edit after the import does not change the code that runs.
@cache
def _file_digests(kind: type) -> dict[str, str]:
    return {
        name.replace(".", "/") + ".py": _file_digest(path) for name, path in _source_files(kind)
    }


def _source_files(kind: type) -> Iterator[tuple[str, Path]]:
    """The class's module and, for a user's class, the user's other modules that it imports."""
    own_package = kind.__module__.partition(".")[0]
    libraries = [str(PACKAGE), *(sysconfig.get_path(k) for k in ("stdlib", "purelib", "platlib"))]
    seen, waiting = set(), [kind.__module__]
    while waiting:
        name = waiting.pop()
        path = _file(name)
        if not path or path in seen:
            continue
        if name.partition(".")[0] != own_package and any(map(path.is_relative_to, libraries)):
            continue
        seen.add(path)
        yield name, path
        if not shipped(kind):
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            waiting.extend(_imports(path, package))


def _compiled(value: Any, module: str, seen: set[int]) -> object:
    """What stands in for the source of a class that has no file of its own.

    That is its bytecode, and the plain values, functions and classes of `module` that it uses.
    """
    describe = partial(_compiled, module=module, seen=seen)
    if isinstance(value, str | int | float):
        return value
    if id(value) in seen:
        return None
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, describe(value.co_consts)
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return describe(list(value.items()))
    if isinstance(value, property | classmethod | staticmethod):
        return describe(value.fget if isinstance(value, property) else value.__func__)
    if not (inspect.isfunction(value) or isinstance(value, type)) or value.__module__ != module:
        return None
    seen.add(id(value))
    if isinstance(value, type):
        # The values of a family's settings are compared as settings.
        members = vars(value).items() if not issubclass(value, BaseModel) else ()
        return describe({k: v for k, v in members if k == "__init__" or not k.startswith("__")})
    used = {name: value.__globals__.get(name) for name in sorted(_names(value.__code__))}
    enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
    return describe([value.__code__, value.__defaults__, used, enclosed])


def _names(code: CodeType) -> set[str]:
    """The global names and attributes that a function uses, also in the functions within it."""
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _file(module: str) -> Path | None:
    """The file of a module, found without importing it."""
    origin = getattr(sys.modules.get(module), "__file__", None)
    if module not in sys.modules:
        folders = sys.path
        for part in module.split("."):
            spec = PathFinder.find_spec(part, folders)
            if not spec:
                return None
            # A namespace package has no file, but may have folders.
            origin = spec.origin
            folders = [str(Path(folder, part)) for folder in folders if Path(folder, part).is_dir()]
    path = Path(origin or "")
    return path if path.suffix == ".py" and path.is_file() else None


def _imports(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
