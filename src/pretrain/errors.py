"""The ways in which a command ends badly, and printing that is safe for any text."""

import signal
from pathlib import Path


class UserError(ValueError):
    """A mistake in the command or its input, told in one line with the remedy. Exit status 2."""


class RunFailed(RuntimeError):
    """Training that began and could not finish. Exit status 1."""


class Unfinished(Exception):
    """A stop after which the same command goes on, given `folder` as its `out`."""

    def __init__(self, reason: str, status: int = 1, folder: Path | None = None) -> None:
        super().__init__(reason, status, folder)
        self.reason, self.status, self.folder = reason, status, folder


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a command as Ctrl-C does."""


def interruption(error: KeyboardInterrupt) -> tuple[str, int]:
    """Its name, and the exit status that a shell expects."""
    if isinstance(error, Terminated):
        return "terminated", 128 + signal.SIGTERM
    return "interrupted", 128 + signal.SIGINT


def one_line(error: BaseException) -> str:
    """The message of any exception, fit for a terminal line or a table cell."""
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError | RunFailed) else f"{type(error).__name__}: {text}"


def say(text: str) -> None:
    print(printable(text), flush=True)


def printable(text: str) -> str:
    """With control characters spelled out, so that a user's text cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
