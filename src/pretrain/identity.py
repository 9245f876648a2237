"""Whether two pieces of work are the same: their settings, their data and their source code.

The stage cache, resuming and showing a finished result all rest on the digests made here.
"""

import ast
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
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
    """False for a class from a notebook, whose helper functions and constants cannot be tracked."""
    return _file(kind.__module__) is not None and "<locals>" not in kind.__qualname__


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


# Once for each class, since an edit after the import does not change the code that runs.
@cache
def _class_digests(kind: type) -> dict[str, str]:
    digests = {}
    for parent in kind.__mro__:
        if parent.__module__.partition(".")[0] in ("builtins", "torch"):
            continue
        if not has_source_file(parent):
            digests[f"class {parent.__name__}"] = digest_of(_compiled(parent))
            continue
        for module, path in _source_files(parent):
            digests[module.replace(".", "/") + ".py"] = _file_digest(path)
    return digests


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


def _compiled(value: object) -> object:
    """The bytecode and constants of a class, a function or a value, without line numbers."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_compiled(item) for item in value.co_consts]
    if inspect.isfunction(value):
        return _compiled(value.__code__), _compiled(value.__defaults__)
    if isinstance(value, property):
        return _compiled(value.fget)
    if isinstance(value, classmethod | staticmethod):
        return _compiled(value.__func__)
    if isinstance(value, type):
        members = vars(value).items()
        return [
            (name, _compiled(member))
            for name, member in members
            if name == "__init__" or not name.startswith("__")
            if not isinstance(member, type)
        ]
    if isinstance(value, tuple | list):
        return [_compiled(item) for item in value]
    return value if isinstance(value, str | int | float) else None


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
