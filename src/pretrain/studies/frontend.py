"""How a command reaches its user while it works. Nothing here imports torch until it is used."""

import re
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pretrain.data.dataset import Dataset
    from pretrain.execution.work import Progress
    from pretrain.training.job import Callback
    from pretrain.training.plan import Plan


class Frontend:
    """The base class serves calls from Python, with warnings and a bar for long studies."""

    def describe(self, plan: "Plan", data: "Dataset", folds: int) -> None:
        """Called once before training, with how the data was understood."""
        dropped = [note for note in data.notes if re.match(r"dropped (?!\(ignore)", note)]
        for text in (*data.warnings, *dropped):
            warnings.warn(text, stacklevel=4)

    def tell(self, text: str) -> None:
        """A remark on how the work is done."""

    def study_progress(self) -> "Progress":
        from pretrain.execution.progress_bar import DelayedBar

        return DelayedBar()

    def run_progress(self, steps: int) -> "AbstractContextManager[Callback]":
        from pretrain.training.job import Callback

        return nullcontext(Callback())
