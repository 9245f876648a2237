"""How a study divides the hardware: how many workers, on how many threads and which GPUs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import joblib
import numpy as np
import psutil
import torch
from torch import nn

from pretrain.config.run import RunConfig
from pretrain.config.study import WorkersConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.training.limits import BYTES_PER_PARAMETER
from pretrain.training.plan import Plan, resolve

# What a worker needs besides its model and its data: torch itself, activations and stored codes.
WORKER_BYTES = 2**30
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Resources:
    settings: WorkersConfig
    workers: int
    threads: int
    # The visible GPUs, which local workers take in turn.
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

    def assign(self, config: RunConfig) -> RunConfig:
        """Give a run its threads, and on Slurm its kind of device. Its worker resolves the rest."""
        if self.remote and config.device == "auto":
            config = config.but(device="cuda" if self.settings.slurm.gpus else "cpu")
        return config.but(threads=self.threads) if config.threads == "auto" else config

    def check(self, config: RunConfig, data: Dataset) -> Plan:
        """Resolve a run here, to refuse bad settings early. A login node may have no GPU."""
        config = self.assign(config)
        return resolve(config.but(device="cpu") if self.remote else config, data)

    def fitting_workers(self, models: Iterable[nn.Module] = (), data: Dataset | None = None) -> int:
        """How many workers to start. `auto` keeps their models and data within the free memory."""
        if self.settings.workers != "auto":
            return self.workers
        parameters = max((sum(p.numel() for p in m.parameters()) for m in models), default=0)
        # A mapped file is paged in and out by the system, and takes no memory of a worker's own.
        values = [] if data is None else [data.pool.values, data.test.rows.values]
        data_bytes = sum(part.nbytes for part in values if not isinstance(part, np.memmap))
        each = WORKER_BYTES + parameters * BYTES_PER_PARAMETER + data_bytes
        return max(1, min(self.workers, free_bytes() // each))


def _visible_gpus() -> tuple[str, ...]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(named.split(",")[:count] if named else map(str, range(count)))


def free_bytes() -> int:
    """The machine's free memory, or less under the limit of a container or a Slurm job."""
    return min(psutil.virtual_memory().available, *_slurm_limits(), *_cgroup_limits(), 2**63)


def _slurm_limits() -> Iterator[int]:
    """A cluster may enforce these without cgroups. Slurm gives megabytes, and 0 for no limit."""
    per_node, per_core = (int(os.environ.get(f"SLURM_MEM_PER_{x}") or 0) for x in ("NODE", "CPU"))
    for megabytes in (per_node, per_core * int(os.environ.get("SLURM_CPUS_ON_NODE") or 1)):
        if megabytes:
            yield megabytes * 2**20


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control groups and their parents, in both versions."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers:
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            # The file reads "max" where there is no limit.
            with suppress(OSError, ValueError):
                yield int((CGROUP_ROOT / controllers / folder / name).read_text())
