"""Reads and writes JSON. Where pydantic is installed, its faster parser does the bulk of that."""

import json
from collections.abc import Set
from typing import Any

from ..bare_scores import are_bare_scores
from ..errors import InvalidInput

try:
    from pydantic_core import from_json, to_json
except ImportError:
    from_json = to_json = None  # type: ignore[assignment]


def loads(content: bytes) -> Any:
    return json.loads(content) if from_json is None else from_json(content)


def dumps(value: Any) -> str:
    try:
        # The two would differ on other values, such as dates and sets.
        if to_json is not None and isinstance(value, dict) and are_bare_scores(value.get("inputs")):
            return to_json(value, fallback=_plain).decode()
        return json.dumps(value, default=_plain)
    except (TypeError, ValueError) as error:
        raise InvalidInput("invalid_request", f"The request cannot be written as JSON: {error}.") from None


def _plain(value: Any) -> Any:
    """Return a value that JSON can hold for one of NumPy's or pandas', a set of labels, or a mapping."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, Set) else dict(value)
