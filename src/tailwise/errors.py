"""What tailwise raises and warns about."""

import warnings


class TailwiseError(ValueError):
    """A problem that the user can mend. The message says what happened, where, and what to do."""


class TailwiseWarning(UserWarning):
    """Something the user should know about a run that goes on."""


def notice(message: str) -> None:
    warnings.warn(message, TailwiseWarning, stacklevel=2)


def require(condition: object, message: str) -> None:
    if not condition:
        raise TailwiseError(message)
