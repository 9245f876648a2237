"""Stacked pretraining, compared fairly with random initialisation.

`compare` asks whether pretraining helps, `run` trains one model, `sweep` searches its settings,
and `load` opens a saved one. Importing the package does not import torch.
"""

from pretrain.api import compare, load, run, sweep

__all__ = ["compare", "load", "run", "sweep"]
