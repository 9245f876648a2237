"""How a study divides the hardware: how many jobs go at once, on how many threads, on what."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import joblib
import psutil
import torch
from torch import nn

from pretrain.config.run import RunConfig
from pretrain.config.study import WorkersConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.training import plan

# What a worker needs besides its model: torch itself, activations and stored codes.
WORKER_BYTES = 2**30
# The keys whose `auto` depends on the device.
DEVICE_KEYS = ("device", "precision", "graphs")


@dataclass(frozen=True)
class Resources:
    settings: WorkersConfig
    workers: int
    threads: int
    # The visible GPUs that local workers take in turn.
    gpus: tuple[str, ...] = ()

    @classmethod
    def choose(cls, settings: WorkersConfig, device: str, threads: int | str) -> Self:
        given = threads if isinstance(threads, int) else None
        if settings.launcher == "slurm":
            from pretrain.execution.slurm import require_slurm

            require_slurm()
            if device.startswith("cuda") and not settings.slurm.gpus:
                raise UserError(f"device={device} on Slurm needs slurm.gpus=1")
            return cls(settings, 1, given or 1)
        # joblib knows of CPU affinity and of a container's quota.
        cores = joblib.cpu_count()
        gpus = _visible_gpus() if device in ("auto", "cuda") else ()
        if settings.workers != "auto":
            share = max(1, min(torch.get_num_threads(), cores // settings.workers))
            return cls(settings, settings.workers, given or share, gpus)
        one_gpu = device.startswith("cuda:")
        workers = 1 if one_gpu else len(gpus) or max(1, cores // (given or 1))
        return cls(settings, workers, given or 1, gpus)

    @property
    def remote(self) -> bool:
        return self.settings.launcher == "slurm"

    def place(self, config: RunConfig) -> RunConfig:
        if self.remote and config.device == "auto":
            config = config.but(device="cuda" if self.settings.slurm.gpus else "cpu")
        return config.but(threads=self.threads) if config.threads == "auto" else config

    def resolve(self, config: RunConfig, data: Dataset) -> RunConfig:
        """What depends on a GPU that this machine may not have is left for the job to resolve."""
        config = self.place(config)
        if not self.remote or config.device == "cpu":
            return plan.resolve(config, data)
        on_cpu = plan.resolve(
            config.but(**dict.fromkeys(DEVICE_KEYS, "auto") | {"device": "cpu"}), data
        )
        return on_cpu.but(**{key: getattr(config, key) for key in DEVICE_KEYS})

    def identity(self, config: RunConfig) -> dict[str, Any]:
        """The unresolved settings that a resumed study must repeat, wherever it then runs."""
        settings = self.place(config).essentials()
        return {key: value for key, value in settings.items() if key not in DEVICE_KEYS}

    def room(self, models: Iterable[nn.Module] = ()) -> int:
        """How many workers may train the largest of `models`; `auto` keeps within the memory."""
        if self.settings.workers != "auto" or self.workers == 1:
            return self.workers
        largest = max((sum(p.numel() for p in model.parameters()) for model in models), default=0)
        each = WORKER_BYTES + largest * plan.BYTES_PER_PARAMETER
        return max(1, min(self.workers, _free_bytes() // each))


def _visible_gpus() -> tuple[str, ...]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(named.split(",")[:count] if named else map(str, range(count)))


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    # A container's limit, which reads "max" where there is none.
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
