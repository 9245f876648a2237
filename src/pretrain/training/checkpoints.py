"""The state of a stage in mid-training, from which it goes on as if it had never stopped."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from pretrain.seeding import Streams
from pretrain.training.store import SavedState, StageStore

Curve = list[dict[str, float]]

INTERVAL_SECONDS = 3.0
# A large model is saved less often, so that saving takes no more than this share of the time.
TIME_SHARE = 0.01


class Checkpoint:
    """Saves and restores one stage. It also times the stage, across any interruptions."""

    def __init__(self, store: StageStore | None = None, key: str = "") -> None:
        self.store, self.key = store or StageStore(), key
        self.began = time.perf_counter()
        self.next_save = self.began + INTERVAL_SECONDS

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    @property
    def due(self) -> bool:
        return self.store.keeps_checkpoints and time.perf_counter() >= self.next_save

    def save(self, state: Sequence[Tensor], streams: Streams, curves: list[Curve]) -> None:
        started = time.perf_counter()
        tensors = {str(k): tensor for k, tensor in enumerate(state)}
        tensors |= {name: generator.get_state() for name, generator in streams.with_global.items()}
        entry = SavedState(tensors, {"curves": curves, "seconds": self.seconds})
        self.store.save_checkpoint(self.key, entry)
        now = time.perf_counter()
        self.next_save = now + max(INTERVAL_SECONDS, (now - started) / TIME_SHARE)

    @torch.no_grad()
    def restore(self, state: Sequence[Tensor], streams: Streams) -> list[Curve]:
        """Fill `state` and the generators from what was saved, if anything; return its curves."""
        saved = self.store.checkpoint(self.key)
        if saved is None:
            return []
        for k, tensor in enumerate(state):
            value = saved.tensors[str(k)]
            # A buffer may have been given its size in the first step.
            (tensor if tensor.shape == value.shape else tensor.resize_(value.shape)).copy_(value)
        for name, generator in streams.with_global.items():
            generator.set_state(saved.tensors[name])
        self.began = time.perf_counter() - saved.facts["seconds"]
        return saved.facts["curves"]
