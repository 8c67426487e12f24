"""The error whose message is written for the person at the terminal."""


class SegtoolError(Exception):
    """Something that the user can put right. The message is one line that names the cause."""


class UsageError(SegtoolError):
    """Arguments that contradict each other."""


def first_line(error: BaseException) -> str:
    """What a library's exception says, short enough to quote."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]
