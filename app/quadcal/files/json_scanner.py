"""Parses a JSON document one value at a time, so that a long array is never held in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from quadcal.errors import InvalidInput
from quadcal.files.reading import MAX_ITEM_CHARS
from quadcal.limits import Limits
from quadcal.task.values import check_json, count_values, parse_json

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"[^ \t\r\n]|\Z")
# This close to the end of the buffer, a number or an error may be due to a value that is cut short.
_MARGIN = 32


class JsonScanner:
    """Reads values and punctuation from pieces of text. Each piece is checked against the limits first."""

    def __init__(self, pieces: Iterator[str], limits: Limits) -> None:
        self._pieces, self._limits = pieces, limits
        self._text, self._position = "", 0
        self._lines, self._values = 1, 0  # These count what came before the buffer.

    def peek(self, count: int = 1) -> str:
        """Skip white space, and return the next characters without consuming them."""
        while True:
            found = _NOT_SPACE.search(self._text, self._position)
            self._position = found.start() if found else self._position
            if self._position + count <= len(self._text) or not self._extend():
                return self._text[self._position : self._position + count]

    def expect(self, allowed: str) -> str:
        """Consume one of these punctuation marks, and return it."""
        if not (mark := self.peek()) or mark not in allowed:
            expected = " or ".join(map(repr, allowed))
            raise self.error(f"Expecting {expected}" if mark else "It ends early")
        self._position += 1
        return mark

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                end = _DECODER.raw_decode(self._text, self._position)[1]
            except json.JSONDecodeError as error:
                cut = error.pos + _MARGIN > len(self._text) or error.msg.startswith("Unterminated")
                if not (cut and self._extend()):
                    raise self.error(error.msg.removesuffix(" at"), error.pos) from None
            except ValueError as error:  # A number has too many digits.
                raise self.error(str(error)) from None
            else:
                if end + _MARGIN <= len(self._text) or not self._extend():
                    start, self._position = self._position, end
                    return parse_json(self._text[start:end], "The file")

    def members(self, brackets: str) -> Iterator[None]:
        """Step through an array or an object. The caller consumes one member at each step."""
        self.expect(brackets[0])
        if self.peek() == brackets[1]:
            self.expect(brackets[1])
            return
        yield
        while self.expect("," + brackets[1]) == ",":
            yield

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self.members("[]"))

    def error(self, problem: str, position: int | None = None) -> InvalidInput:
        line = self._lines + self._text.count("\n", 0, self._position if position is None else position)
        return InvalidInput("invalid_json", f"The file is not valid JSON, on line {line}: {problem}.")

    def _extend(self) -> bool:
        """Drop what was consumed and at least double the rest. Return False at the end of the file."""
        rest = self._text[self._position :]
        if len(rest) > MAX_ITEM_CHARS:
            detail = f"The file has a JSON value of over {MAX_ITEM_CHARS:,} characters, which is the limit."
            raise InvalidInput("over_limit", detail, hint="Write an array of objects, or JSON Lines.")
        more, size = [], 0
        for piece in self._pieces:
            more.append(piece)
            if (size := size + len(piece)) > len(rest):
                break
        if not size:
            return False
        consumed = self._text[: self._position]
        self._lines += consumed.count("\n")
        self._values += count_values(consumed)
        self._text, self._position = "".join([rest, *more]), 0
        check_json(self._text, "The file", self._limits)
        self._limits.check_values(self._values + count_values(self._text), "The file")
        return True
