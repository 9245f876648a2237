"""The command line's `Frontend`. It is made before torch is imported, and used only afterwards."""

from typing import TYPE_CHECKING

from pretrain.errors import say
from pretrain.studies.frontend import Frontend

if TYPE_CHECKING:
    from pretrain.cli.progress import RunProgress, TerminalProgress
    from pretrain.data.dataset import Dataset
    from pretrain.training.plan import Plan


class Terminal(Frontend):
    def __init__(self) -> None:
        # Each warning is printed once, though a result may repeat it.
        self.warned: set[str] = set()

    def describe(self, plan: "Plan", data: "Dataset", folds: int) -> None:
        from pretrain.studies.reading import network_name

        shape = "×".join(map(str, data.preprocessing.shape))
        classes = f"; {len(data.classes)} classes" if data.classes else ""
        if folds:
            rows = f"{data.label_count:,} labelled rows in {folds} folds"
        else:
            training, held_out = len(data.train.rows), len(data.test.rows)
            rows = f"{training:,} training and {held_out:,} {plan.score_on} rows"
        say(f"{data.name}: {rows}, each with {shape} inputs{classes}")
        for note in data.notes:
            say(f"  {note}")
        self.warn(data.warnings)
        threads = "1 thread" if plan.threads == 1 else f"{plan.threads} threads"
        say(f"{network_name(plan.model_dump())}, {plan.device}, {plan.precision}, {threads}")

    def tell(self, text: str) -> None:
        say(text)

    def warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            if not any(text in warning for text in self.warned):
                say(f"Warning: {warning}")
                self.warned.add(warning)

    def study_progress(self) -> "TerminalProgress":
        from pretrain.cli.progress import TerminalProgress

        return TerminalProgress()

    def run_progress(self, steps: int) -> "RunProgress":
        from pretrain.cli.progress import RunProgress

        return RunProgress(steps)
