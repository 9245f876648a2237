"""Stacked pretraining, compared fairly with random initialisation."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pretrain.inference.model import Model


def load(run: str | PathLike[str], device: str = "cpu", imports: Sequence[str] = ()) -> "Model":
    """Open a run's folder. `imports` names the modules of your own that it may import."""
    # Here, so that importing the package does not import torch.
    from pathlib import Path

    from pretrain.inference.model import Model
    from pretrain.inference.reader import open_run

    return Model(open_run(Path(run), imports), device)
