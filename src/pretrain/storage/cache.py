"""Stages and checkpoints on disk: in a run's folder until it is done, and in the shared cache."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import safetensors.torch
from filelock import FileLock

from pretrain.config.run import RunConfig
from pretrain.data.backbones import features
from pretrain.folders import write
from pretrain.training.store import SavedState, StageStore, serialise

STAGE, CHECKPOINT = ".stage", ".checkpoint"
# Half of a digest is unique enough, and Windows allows a path only 260 characters.
KEY_LENGTH = 32
CHECKSUM_BYTES = 32
ABANDONED_SECONDS = 3600


class StageCache(StageStore):
    """The shared cache is a convenience: if it cannot be written, the run goes on without it."""

    def __init__(self, config: RunConfig, own: Path | None) -> None:
        """`own` is the folder for what an interrupted run needs."""
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pretrain"
        self.own = own
        self.shared = (config.cache_dir or default) if config.cache else None
        self.max_bytes = config.cache_gb * 1e9
        self.keeps_checkpoints = own is not None

    @contextmanager
    def reserve(self, key: str) -> Iterator[None]:
        with ExitStack() as held:
            if self.shared:
                with suppress(OSError):
                    # Private, because weights reveal something of the data behind them.
                    self.shared.mkdir(mode=0o700, parents=True, exist_ok=True)
                    held.enter_context(FileLock(_path(self.shared, key, ".lock")))
            yield

    def own_stage(self, key: str) -> SavedState | None:
        return read_state(_path(self.own, key, STAGE)) if self.own else None

    def cached_stage(self, key: str) -> SavedState | None:
        if not self.shared:
            return None
        path = _path(self.shared, key, STAGE)
        with suppress(OSError):
            # Eviction goes by the time of last use.
            os.utime(path)
        return read_state(path)

    def save_stage(self, key: str, state: SavedState, shareable: bool) -> None:
        if not (self.own or self.shared):
            return
        packed = pack(state)
        if self.own:
            write_state(_path(self.own, key, STAGE), packed)
            _path(self.own, key, CHECKPOINT).unlink(missing_ok=True)
        if self.shared and shareable and len(packed) <= self.max_bytes:
            path = _path(self.shared, key, STAGE)
            with suppress(OSError):
                _evict(self.shared, self.max_bytes - len(packed))
                write_state(path, packed)
                path.chmod(0o600)

    def checkpoint(self, key: str) -> SavedState | None:
        return read_state(_path(self.own, key, CHECKPOINT)) if self.own else None

    def save_checkpoint(self, key: str, state: SavedState) -> None:
        if self.own:
            write_state(_path(self.own, key, CHECKPOINT), pack(state))


def pack(state: SavedState) -> bytes:
    """A checksum, a line of JSON, then safetensors."""
    content = json.dumps(state.facts).encode() + b"\n" + serialise(state.tensors)
    return hashlib.sha256(content).digest() + content


def write_state(path: Path, packed: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, packed)


def read_state(path: Path) -> SavedState | None:
    """None if the file is missing or damaged."""
    try:
        packed = path.read_bytes()
    except OSError:
        return None
    checksum, content = packed[:CHECKSUM_BYTES], packed[CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        return None
    facts, _, tensors = content.partition(b"\n")
    return SavedState(safetensors.torch.load(tensors), json.loads(facts))


def _path(folder: Path, key: str, ending: str) -> Path:
    return folder / (key[:KEY_LENGTH] + ending)


def _evict(folder: Path, room: float) -> None:
    """Delete the least recently used entries until the rest fit in `room` bytes."""
    for path in folder.glob(f".*{STAGE}.*partial"):
        # Left half written by a killed process.
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                path.unlink()
    entries = []
    named = folder.glob("[0-9a-f]" * KEY_LENGTH + "*")
    for path in (path for path in named if path.suffix in (STAGE, features.ENDING)):
        with suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
            path.with_suffix(".lock").unlink(missing_ok=True)
