"""Finished stages, kept so that none is trained twice: in the run's folder, and for all runs."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock

from pretrain.config.run import RunConfig
from pretrain.training import store
from pretrain.training.checkpoints import Checkpoint

ENDING = ".stage"
ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class StageCache:
    """The cache is a convenience: if it cannot be written, the run goes on without it."""

    # Holds what an interrupted run needs, until it is finished.
    own: Path | None = None
    shared: Path | None = None
    max_bytes: float = 0

    @classmethod
    def of(cls, config: RunConfig, folder: Path, cacheable: bool) -> Self:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pretrain"
        shared = (config.cache_dir or usual) if config.cache and cacheable else None
        return cls(folder / ".resume", shared, config.cache_gb * 1e9)

    def checkpoint(self, key: str) -> Checkpoint:
        return Checkpoint(self.own and self.own / f"{key}.checkpoint")

    @contextmanager
    def reserve(self, key: str) -> Iterator[None]:
        """Wait for any other process that is training this stage, and make others wait."""
        with ExitStack() as held:
            if self.shared:
                with suppress(OSError, NotImplementedError):
                    # Weights tell of the data that they were trained on.
                    self.shared.mkdir(mode=0o700, parents=True, exist_ok=True)
                    held.enter_context(FileLock(self.shared / f"{key}.lock"))
            yield

    def own_entry(self, key: str) -> store.Entry | None:
        return store.get(self.own / (key + ENDING)) if self.own else None

    def shared_entry(self, key: str) -> store.Entry | None:
        if not self.shared or not (entry := store.get(path := self.shared / (key + ENDING))):
            return None
        with suppress(OSError):
            os.utime(path)
        return entry

    def keep(self, key: str, entry: store.Entry) -> None:
        packed = store.pack(entry) if self.own or self.shared else b""
        if self.own:
            store.put(self.own / (key + ENDING), packed)
            (self.own / f"{key}.checkpoint").unlink(missing_ok=True)
        if self.shared and len(packed) <= self.max_bytes:
            with suppress(OSError):
                _evict(self.shared, self.max_bytes - len(packed))
                store.put(path := self.shared / (key + ENDING), packed)
                path.chmod(0o600)

    def clear_own(self) -> None:
        if self.own:
            shutil.rmtree(self.own, ignore_errors=True)


def _evict(folder: Path, room: float) -> None:
    """Delete the entries used longest ago, until the rest fit."""
    for path in folder.glob(f".*{ENDING}.*partial"):
        # What a killed process left half written.
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                path.unlink()
    entries = []
    for path in folder.glob(f"{'[0-9a-f]' * 40}*{ENDING}"):
        with suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
            path.with_suffix(".lock").unlink(missing_ok=True)
