"""The two ways in which a command ends badly, and printing that is safe for any text."""


class UserError(ValueError):
    """A mistake in the command or its input, told in one line with the remedy. Exit status 2."""


class RunFailed(RuntimeError):
    """Training that began and could not finish. Exit status 1."""


def one_line(error: BaseException) -> str:
    """The message of any exception, fit for a terminal line or a table cell."""
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError | RunFailed) else f"{type(error).__name__}: {text}"


def say(text: str) -> None:
    print(printable(text), flush=True)


def printable(text: str) -> str:
    """With control characters spelled out, so that a user's text cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
