"""JSON values as their author spelled them."""

import json
import re
from typing import Any, Self

from quadcal.errors import InvalidInput

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class _SpelledFloat(float):
    """Remembers `1.50`, which as a label differs from `1.5`."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = str(spelling)
        return number


def spell(value: Any) -> Any:
    """A number or boolean as its JSON spelling; anything else unchanged."""
    if isinstance(value, _SpelledFloat):
        return value.spelling
    return json.dumps(value) if isinstance(value, int | float) else value


def parse_json(text: str, what: str) -> Any:
    """Parse JSON, replacing half emoji, which no tokenizer or file can take, with U+FFFD."""
    try:
        value = json.loads(text, parse_float=_SpelledFloat)
        return _repaired(value) if _ESCAPED_SURROGATE.search(text) else value
    except RecursionError:
        raise InvalidInput("invalid_json", f"{what} is nested too deeply.") from None
    except ValueError as error:
        raise InvalidInput("invalid_json", f"{what} is not valid JSON: {error}.") from None


def _repaired(value: Any) -> Any:
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [_repaired(item) for item in value]
    if isinstance(value, dict):
        return {_repaired(key): _repaired(item) for key, item in value.items()}
    return value
