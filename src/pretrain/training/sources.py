"""A hash of the source code behind a family or a block, so that an edit is never a cache hit."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# What pretraining runs of this package.
TRAINING_CODE = ("config", "data", "families", "nets", "training")


@cache
def package_digest() -> str:
    files = [path for name in TRAINING_CODE for path in (PACKAGE / name).rglob("*.py")]
    return _digest({*files, *PACKAGE.glob("*.py")})


def shipped(kind: type) -> bool:
    return kind.__module__.startswith("pretrain.")


def code_digest(module: object) -> str | None:
    """Of a user's class: its file, and the user's other files that this imports.

    None if there is no file to read, as for a class defined in a notebook.
    """
    kind: type = type(module)
    return _class_digest(kind)


# Once for each class, since an edit after the import does not change the code that runs.
@cache
def _class_digest(kind: type) -> str | None:
    if shipped(kind):
        return kind.__qualname__
    if not _file(kind.__module__):
        return None
    own_package = kind.__module__.partition(".")[0]
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    files, waiting = set(), [kind.__module__]
    while waiting:
        name = waiting.pop()
        path = _file(name)
        if not path or path in files or path.is_relative_to(PACKAGE):
            continue
        if name.partition(".")[0] == own_package or not any(map(path.is_relative_to, libraries)):
            files.add(path)
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            waiting.extend(_imports(path, package))
    return kind.__qualname__ + _digest(files)


def _file(module: str) -> Path | None:
    """Also of a module that will only be imported later, which must not be imported now."""
    origin = getattr(sys.modules.get(module), "__file__", None)
    if module not in sys.modules:
        folders = sys.path
        for part in module.split("."):
            if not (spec := PathFinder.find_spec(part, folders)):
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


def _digest(files: set[Path]) -> str:
    each = sorted(hashlib.sha256(path.read_bytes()).digest() for path in files)
    return hashlib.sha256(b"".join(each)).hexdigest()
