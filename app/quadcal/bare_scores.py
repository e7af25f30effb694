"""Recognises rows that hold only precomputed scores. Those need none of the checks that a text needs."""

from itertools import chain
from typing import Any

_KEYS = {"log_probs", "id", "_line"}
MAX_ID_CHARS = 256


def are_bare_scores(rows: Any) -> bool:
    """Return whether each row has a map from tokens to numbers, and besides that at most a plain ID.

    It looks at all rows at once, with little work in Python for each.
    """
    if not (isinstance(rows, list) and rows and type(rows[0]) is dict and "log_probs" in rows[0]):
        return False
    if set(map(type, rows)) != {dict} or not _KEYS.issuperset(keys := set().union(*rows)):
        return False
    maps = [row.get("log_probs") for row in rows]
    if set(map(type, maps)) != {dict} or not {"top_logprobs", "content"}.isdisjoint(set().union(*maps)):
        return False
    ids = [row.get("id") for row in rows] if "id" in keys else []
    return (
        set(map(type, chain.from_iterable(map(dict.values, maps)))) <= {float, int}
        and set(map(type, ids)) <= {str, int, type(None)}
        and max(map(len, map(str, ids)), default=0) <= MAX_ID_CHARS
        and ("_line" not in keys or {type(row.get("_line")) for row in rows} == {int})
    )
