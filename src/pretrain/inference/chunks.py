"""Computing a result a chunk of rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from pretrain.data.rows import Rows


@contextmanager
def evaluating(device: torch.device) -> Iterator[None]:
    """Without gradients and in full precision, whatever the caller has switched on."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False), ExitStack() as on_gpu:
        if device.type == "cuda":
            # `seeded` seeds the current GPU only.
            on_gpu.enter_context(torch.cuda.device(device))
            # By default, cuDNN would compute fp32 convolutions in the shorter TF32.
            on_gpu.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        yield


def collect(rows: Rows, convert: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """All rows as one array. Unlike a concatenation, this never holds the result twice."""
    whole, start = np.empty(0), 0
    with evaluating(rows.device):
        for chunk in rows.chunks():
            part = convert(chunk.cpu().numpy())
            if start == 0:
                whole = np.empty((len(rows), *part.shape[1:]), part.dtype)
            whole[start : start + len(part)] = part
            start += len(part)
    return whole
