"""The errors and warnings whose messages are written for the person at the terminal."""

import warnings


class SegtoolError(Exception):
    """Something that the user can put right. The message is one line that names the cause."""


class UsageError(SegtoolError):
    """Arguments that contradict each other."""


class ChannelError(SegtoolError):
    """It is not clear which channel is meant. Training stops, where other faults skip a file."""


class SegtoolWarning(UserWarning):
    """Something about an input that the user should know, and that stops nothing."""


def remark(message: str) -> None:
    warnings.warn(message, SegtoolWarning, stacklevel=2)


def first_line(error: BaseException) -> str:
    """What a library's exception says, short enough to quote."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]
