"""Device, precision and threads: chosen from what the hardware is, never by timing it."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

import psutil
import torch

from pretrain.config.run import RunConfig
from pretrain.errors import UserError


def choose_device(asked: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if asked != "cpu" else []
    if asked == "auto":
        asked = "cuda" if gpus and torch.cuda.is_available() else "cpu"
    present = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if asked not in present:
        raise UserError(f"device={asked} is not available; choose from auto, {', '.join(present)}")
    device = torch.device(asked)
    if device.type == "cuda":
        _check_kernels(device)
    return device


def _check_kernels(device: torch.device) -> None:
    """A build of torch runs on no GPU older than the oldest that it was compiled for."""
    major, minor = torch.cuda.get_device_capability(device)
    found = (re.fullmatch(r"(?:sm|compute)_(\d+)\w?", name) for name in torch.cuda.get_arch_list())
    built_for = [int(match[1]) for match in found if match]
    if built_for and 10 * major + minor < min(built_for):
        raise UserError(
            f"this torch has no kernels for the {torch.cuda.get_device_name(device)}; "
            "install a build for that GPU, or set device=cpu"
        )


def choose_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    return "mixed" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def identity(config: RunConfig) -> tuple[object, ...]:
    """What decides how results are rounded."""
    if config.device == "cpu":
        return torch.__version__, torch.backends.cpu.get_cpu_capability(), config.threads
    return torch.__version__, torch.cuda.get_device_name(config.device), config.graphs


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    if precision == "fp32":
        return nullcontext()
    # A cached cast of a weight would go stale: torch keeps it until the outermost autocast ends.
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


@cache
def side_stream(device: torch.device) -> torch.cuda.Stream:
    """Steps cannot be recorded on a GPU's default stream."""
    return torch.cuda.Stream(device)


@contextmanager
def configured(config: RunConfig) -> Iterator[None]:
    """Set torch up for a run, whatever state the caller has it in, and restore that afterwards."""
    device = torch.device(config.device)
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(torch.autocast(device.type, enabled=False))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(int(config.threads))
        _keep_freed_memory()
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
            # By default, cuDNN would compute fp32 convolutions in the shorter TF32.
            undo.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            torch.cuda.synchronize()
            undo.callback(torch.cuda.synchronize)
            undo.enter_context(torch.cuda.stream(side_stream(device)))
            _warm_up(device)
        elif torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported():
            # Allowing bf16 sends fp32 products to oneDNN, which is twice as fast as MKL on AMD
            # and, without AMX, still computes them in fp32.
            products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
            undo.callback(setattr, products, "fp32_precision", products.fp32_precision)
            products.fp32_precision = "bf16"
        yield


@cache
def _warm_up(device: torch.device) -> None:
    """CUDA's libraries take a while to load, which must not count as the first arm's time."""
    weight = torch.ones(1, 1, 1, 1, device=device, requires_grad=True)
    (torch.conv2d(weight, weight) @ weight).sum().backward()


@cache
def _keep_freed_memory() -> None:
    """glibc hands large temporaries back after every step, and faults them in again in the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**28)
