"""Output folders, and writes that never leave half a file. Nothing here imports torch."""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from pretrain.errors import UserError

OUTPUTS = Path("outputs")


def claim(out: Path | None, label: str) -> Path:
    """An empty folder: `out`, or a new one under outputs/. Nothing is ever overwritten."""
    try:
        if out is None:
            return _numbered(OUTPUTS.absolute() / f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}")
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise UserError(f"{out} is not empty; choose another out")
    except OSError as error:
        raise UserError(
            f"cannot make {error.filename}: {error.strerror}; choose another out"
        ) from error
    return out


def _numbered(stem: Path) -> Path:
    for count in itertools.count(1):
        folder = stem.with_name(f"{stem.name}_{count}") if count > 1 else stem
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not folder.exists():
                raise
        else:
            break
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: Any) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    write(path, text.getvalue())
