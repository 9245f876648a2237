"""Where training keeps finished stages and checkpoints. `storage` puts them on disk."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor


class SavedState(NamedTuple):
    tensors: Mapping[str, Tensor]
    # Anything that JSON can hold.
    facts: Any


class StageStore:
    """Finished stages and checkpoints, by key. The base class keeps nothing."""

    keeps_checkpoints = False

    def reserve(self, key: str) -> AbstractContextManager[object]:
        """Wait for any other process that is training this stage, and make others wait."""
        return nullcontext()

    def own_stage(self, key: str) -> SavedState | None:
        """A stage that this run finished before it was interrupted."""
        return None

    def cached_stage(self, key: str) -> SavedState | None:
        """A stage that any run finished."""
        return None

    def save_stage(self, key: str, state: SavedState, shareable: bool) -> None:
        """Keep a finished stage for this run and, if it is `shareable`, for all runs."""

    def checkpoint(self, key: str) -> SavedState | None:
        return None

    def save_checkpoint(self, key: str, state: SavedState) -> None:
        pass


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({n: t.detach().cpu().contiguous() for n, t in tensors.items()})
