"""A piece of work that can run in any process, and how its progress is counted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from pretrain.training.job import Callback
from pretrain.training.stage_id import StageId

Result = TypeVar("Result")


class StepCounter(Callback):
    """Tells `listener` what share of the expected `steps` has been taken."""

    def __init__(self, steps: float = 1, listener: Callable[[float], None] | None = None) -> None:
        self.steps, self.listener = steps, listener
        self.earlier_steps = self.stage_steps = 0

    def begin(self, stage: StageId, steps: int) -> None:
        self.earlier_steps += self.stage_steps
        self.stage_steps = steps

    def record(self, stage: StageId, step: int, values: dict[str, float]) -> None:
        if self.listener:
            self.listener(min(1, (self.earlier_steps + step) / max(1, self.steps)))


@dataclass(frozen=True)
class WorkItem(Generic[Result]):
    label: str
    # In training steps, as an estimate of the time that it takes.
    cost: float
    # Takes the object that all items share. It must survive pickling, and go on from wherever an
    # earlier call stopped.
    work: Callable[[Any, StepCounter], Result]


class Progress:
    """Counts work done, in the units of `WorkItem.cost`. Subclasses show it."""

    def __init__(self) -> None:
        # An estimate, which changes as runs turn out to be finished already, or are pruned.
        self.total = 0.0
        self.finished = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def expect(self, work: float) -> None:
        """Add to the total; a negative amount takes away work that is not needed after all."""
        self.total += work

    def advance(self, partial: float) -> None:
        """`partial` is the work done so far on items that have not finished."""

    def finish(self, work: float, text: str) -> None:
        self.finished += work
        self.advance(0)

    def tell(self, text: str) -> None:
        """Explain a wait."""
