"""Independent random streams, so that adding or skipping one step changes no other."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch

from pretrain.config.run import RunConfig


def derive(seed: int, *purpose: object) -> int:
    digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def stream(seed: int, *purpose: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *purpose))


class Streams(dict[str, torch.Generator]):
    """A stage's generators by purpose, in one place so that a checkpoint finds them all."""

    def __init__(self, seed: int, where: tuple[object, ...], device: torch.device) -> None:
        self.seed, self.where, self.device = seed, where, device

    @classmethod
    def of(cls, config: RunConfig, *where: object) -> Self:
        return cls(config.seed, where, torch.device(config.device))

    def __missing__(self, purpose: str) -> torch.Generator:
        self[purpose] = stream(self.seed, *self.where, purpose, device=self.device)
        return self[purpose]

    def within_step(self, purpose: str) -> torch.Generator | None:
        """For draws inside a step. On a GPU, a replayed step advances only torch's generator."""
        return None if self.device.type == "cuda" else self[purpose]

    @property
    def with_global(self) -> dict[str, torch.Generator]:
        found = {**self, "cpu": torch.default_generator}
        if self.device.type == "cuda":
            found["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        return found


@contextmanager
def seeded(seed: int, *purpose: object) -> Iterator[None]:
    """Seed torch's global generators for a while, then hand the caller's state back."""
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(derive(seed, *purpose))
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
