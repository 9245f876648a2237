"""The shape of the package, as docs/architecture.md draws it."""

import ast
from collections import Counter
from pathlib import Path

import pretrain

PACKAGE = Path(pretrain.__file__).parent
TREES = {path: ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}
LAYERS = """
    __main__ cli estimators __init__ api results reports studies execution inference storage
    training families nets data seeding config identity folders plugins digests errors
""".split()  # noqa: SIM905


def imported_layers(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for parts in (name.split(".") for name in names):
            if parts[0] == "pretrain":
                yield parts[1] if len(parts) > 1 and parts[1] in LAYERS else "__init__"


def test_imports_run_one_way():
    upwards = [
        (path.relative_to(PACKAGE).as_posix(), layer)
        for path, tree in TREES.items()
        for layer in imported_layers(tree)
        if LAYERS.index(layer) < LAYERS.index(path.relative_to(PACKAGE).parts[0].split(".")[0])
    ]
    assert upwards == []


def test_no_two_public_classes_share_a_name():
    classes = (n for tree in TREES.values() for n in tree.body if isinstance(n, ast.ClassDef))
    counts = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []
