"""What the hardware is, and how fast it can multiply matrices."""

import platform
import re
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.peers.plain import clock

TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
SIDES = {"cpu": 2048, "cuda": 8192}
TRIES = 10


def describe(device: str) -> str:
    listing = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else []
    parts = [names[0] if names else platform.machine(), f"{torch.get_num_threads()} threads"]
    if device != "cpu":
        parts.insert(0, torch.cuda.get_device_name(device))
    return ", ".join([*parts, f"torch {torch.__version__}", f"Python {platform.python_version()}"])


@cache
def peak_flops(device: str, precision: str) -> float:
    """The best rate of a large square product, by the faster of torch's libraries for it."""
    if precision == "mixed":
        return max(peak_flops(device, name) for name in TYPES)
    side = SIDES[device]
    matrices = [torch.randn(side, side, device=device, dtype=TYPES[precision])]
    if (device, precision) == ("cpu", "fp32") and torch.backends.mkldnn.is_available():
        matrices.append(matrices[0].to_mkldnn())

    def seconds(matrix: Tensor) -> float:
        began = clock(device)
        F.linear(matrix, matrix)
        return clock(device) - began

    return 2 * side**3 / min(seconds(matrix) for matrix in matrices for _ in range(TRIES))
