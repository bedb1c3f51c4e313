"""The errors that users see as one plain message, without a traceback."""


class FxlensError(Exception):
    """The base class of these errors, for code that only shows the message."""


class Unreadable(FxlensError):
    """Input that cannot be used. Its text is one plain message that names the input and the cause."""

    def __init__(self, source: str, cause: str, line: int | None = None) -> None:
        super().__init__(source, cause, line)
        self.source = source
        self.cause = cause
        self.line = line

    def __str__(self) -> str:
        place = self.source if self.line is None else f"{self.source}, line {self.line}"
        return f"{place}: {self.cause}"


class Unavailable(FxlensError):
    """The input is not at fault: a disk, a database, a server or the machine failed. It takes a subject and a cause."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class CannotServe(Unavailable):
    """The server cannot start: its port is taken, its address is not this machine's, or its setup is incomplete."""
