"""Device, precision and threads: chosen from what the hardware is, never by timing it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import psutil
import torch

from pretrain.config import RunConfig
from pretrain.errors import UserError

# Below this many multiply-adds in a step, casting to bf16 costs a CPU more than it saves.
BF16_CPU_WORK = 20_000_000


def choose_device(asked: str) -> torch.device:
    if asked == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if asked not in present:
        raise UserError(f"device={asked} is not available; choose from auto, {', '.join(present)}")
    return torch.device(asked)


def choose_precision(device: torch.device, work_per_step: int) -> str:
    if device.type == "cuda":
        gains = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        gains = torch.cpu._is_avx512_bf16_supported() and work_per_step >= BF16_CPU_WORK
    return "bf16" if gains else "fp32"


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def autocast(config: RunConfig) -> AbstractContextManager[object]:
    kind = torch.device(config.device).type
    return torch.autocast(kind, torch.bfloat16, enabled=config.precision == "bf16")


@contextmanager
def configured(config: RunConfig) -> Iterator[None]:
    """The run's threads, and convolutions whose fp32 is not cuDNN's shorter TF32."""
    assert config.threads != "auto"
    before = torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    torch.set_num_threads(config.threads)
    torch.backends.cudnn.allow_tf32 = False
    _keep_freed_memory()
    _warm_up(config.device)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.allow_tf32 = before[1]


@cache
def _warm_up(device: str) -> None:
    """The first optimiser imports for a second, which must not count as the first arm's time."""
    weight = torch.ones(1, 1, 1, 1, device=device, requires_grad=True)
    torch.conv2d(weight, weight).sum().backward()
    torch.optim.AdamW([weight], fused=True).step()


@cache
def _keep_freed_memory() -> None:
    """glibc hands large temporaries back after every step, and faults them in again in the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**28)
