"""Output folders, and writes that never leave half a file. Nothing here imports torch."""

import csv
import errno
import io
import itertools
import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from pretrain.errors import UserError

OUTPUTS = Path("outputs")
# Marks a command's folder, and says what it was started with.
STARTED = "started.json"
LOCK = ".lock"
PARTIAL = ".*.partial"


def claim(out: Path | None, label: str) -> Path:
    """An empty folder: `out`, or a new one under outputs/. Nothing is ever overwritten."""
    try:
        if out is None:
            return _numbered(OUTPUTS.absolute() / f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}")
        out.mkdir(parents=True, exist_ok=True)
        if any(not (path.name == LOCK or path.match(PARTIAL)) for path in out.iterdir()):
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
def locked(folder: Path, wait: float = -1) -> Iterator[None]:
    """Keep other processes out of `folder`, after waiting `wait` seconds for them, or for ever."""
    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(folder / LOCK).acquire(wait))
        except filelock.Timeout as error:
            raise UserError(
                f"{folder} is in use by another process; wait for it, or choose another out"
            ) from error
        except OSError as error:
            # Some network file systems cannot lock. Every write is still whole or absent.
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        # Whoever left these was killed.
        for path in folder.glob(PARTIAL):
            path.unlink(missing_ok=True)
        yield


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete. The last of many writers wins."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes, durable: bool = False) -> None:
    """With `durable`, wait for the disk: for what could not be computed again after a power cut."""
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: Path, content: Any, durable: bool = False) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n", durable)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    write(path, text.getvalue())


def _inert(cell: Any) -> Any:
    """A space keeps a spreadsheet from taking text such as +family.tied=true for a formula."""
    return f" {cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell
