"""Parses JSON safely, and keeps numbers as their author spelled them."""

import json
import math
import re
from typing import Any, Self

import numpy as np
from pydantic_core import from_json

from quadcal.bare_scores import are_bare_scores
from quadcal.errors import InvalidInput, quoted
from quadcal.limits import Limits

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NESTING = np.array([(chr(byte) in "[{") - (chr(byte) in "]}") for byte in range(256)], dtype=np.int8)


class _SpelledFloat(float):
    """Remembers a float's spelling, because the label `1.50` differs from `1.5`."""

    __slots__ = ("spelling",)
    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = str(spelling)
        return number


def scalar_to_text(value: Any) -> Any:
    """Return the JSON spelling of a number or a boolean, None for NaN, and any other value unchanged."""
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, _SpelledFloat):
        return value.spelling
    return json.dumps(value) if isinstance(value, int | float) else value


def id_text(value: object) -> str:
    """Return the form in which IDs are compared. A spreadsheet may have saved 1001 as 1001.0."""
    if type(value) is int:
        return str(value)
    text = value.strip() if isinstance(value, str) else str(scalar_to_text(value))
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def check_json(text: str, subject: str, limits: Limits) -> None:
    """Refuse JSON that is too deep or holds too many values, before it is parsed."""
    if text.count("[") + text.count("{") <= limits.max_json_depth and len(text) <= limits.max_values:
        return
    limits.check_values((text.count('"') - text.count('\\"')) // 4, subject)
    structure = _STRING.sub("", text)
    limits.check_values(count_values(structure), subject)
    steps = _NESTING[np.frombuffer(structure.encode(errors="replace"), np.uint8)]
    depth = np.cumsum(steps[steps != 0], dtype=np.int32).max(initial=0)
    limits.check("max_json_depth", int(depth), subject + " is nested too deeply, to {} levels")


def count_values(text: str) -> int:
    """Return roughly how many values a piece of JSON holds. It must not begin inside a string."""
    return sum(map(_STRING.sub("", text).count, ",[{"))


def parse_json(text: str, subject: str) -> Any:
    """Parse JSON. Lone surrogates, which no tokenizer or file can take, are replaced with U+FFFD."""
    try:
        value = json.loads(text, parse_float=_SpelledFloat)
        return repaired(value) if _ESCAPED_SURROGATE.search(text) else value
    except RecursionError:
        raise InvalidInput("invalid_json", f"{subject} is nested too deeply.") from None
    except ValueError as error:
        raise InvalidInput("invalid_json", f"{subject} is not valid JSON: {error}.") from None


def parse_scored(text: str, limits: Limits) -> Any:
    """Parse JSON that seems to hold precomputed scores, or else return None.

    It is several times as fast as `parse_json`, since it forgets how numbers were spelled. So its result
    stands only if `are_bare_scores` holds for the rows.
    """
    if '"log_probs"' not in text[:4096]:
        return None
    if len(text) > limits.max_values and sum(map(text.count, ",[{")) > limits.max_values:
        return None
    try:
        return from_json(text)  # This parser has its own limit on the depth.
    except ValueError:
        return None


def parse_object(content: bytes, subject: str, limits: Limits) -> dict[str, Any]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput("invalid_json", f"{subject} is not UTF-8, at byte {error.start}.") from None
    if isinstance(quick := parse_scored(text, limits), dict) and are_bare_scores(quick.get("inputs")):
        return quick
    check_json(text, subject, limits)
    if not isinstance(value := parse_json(text, subject), dict):
        raise InvalidInput("invalid_request", f"{subject} must be a JSON object, not {quoted(value)}.")
    return value


def repaired(value: Any) -> Any:
    """Return a JSON value with each lone surrogate, such as half an emoji, replaced with U+FFFD."""
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [repaired(item) for item in value]
    if isinstance(value, dict):
        return {repaired(key): repaired(item) for key, item in value.items()}
    return value
