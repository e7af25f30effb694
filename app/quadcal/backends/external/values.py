"""Checks the values in an external server's answers.

A value of the wrong type or range raises `ValueError`, whose message never repeats it.
"""

import math
from typing import Any

from quadcal.backends.checks import ROUNDING
from quadcal.errors import UpstreamFailed

# Servers write minus infinity as this value, or a lower one.
IMPOSSIBLE = -9999
# Reading an answer of the wrong shape raises one of these.
MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


def as_log_prob(value: Any) -> float:
    """Return a log-probability. Null, which is how some servers write minus infinity, gives IMPOSSIBLE."""
    if value is None:
        return IMPOSSIBLE
    if type(value) not in (int, float):
        raise ValueError("A log-probability is not a number.")
    if math.isnan(value) or value == math.inf:
        detail = "The server at --worker-url gave NaN or infinity for a token."
        raise UpstreamFailed("scores_not_finite", detail, hint="Check its log and its dtype.")
    if value > ROUNDING:
        raise ValueError("A log-probability is above 0.")
    return max(float(value), IMPOSSIBLE)


def as_integer(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 2**31:
        raise ValueError("A count or a token ID is out of range.")
    return value


def as_string(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("A text is not a string.")
    value.encode()  # JSON can hold half of a character, which cannot be stored.
    return value


def as_tokens(value: Any, text: str) -> list[int]:
    """Return the token IDs that a server gave for a text."""
    # A tokenizer may drop spaces and rare characters, but not plain words.
    if not isinstance(value, list) or (not value and text.isascii() and any(map(str.isalnum, text))):
        raise ValueError("A text has no list of tokens.")
    return list(map(as_integer, value))
