"""Reads numbers as people write them, such as $1,200.50, 1.200,50 €, 45%, 4/5 or (12)."""

import unicodedata
from collections.abc import Iterable

import regex

_MAX_CHARS, _LARGEST = 40, 1e100
_NUMBER = regex.compile(
    r"(?P<sign>[-+(]?)(?:[A-Z]{0,3}\p{Sc}|[A-Z]{3} )? ?(?P<inner>-?)"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?|[.,]\d+)(?P<power>[eE][-+]?\d{1,3})?\.? ?"
    r"(?:(?P<unit>[%kK])|(?:/|out of) ?\d+|\p{Sc}|[A-Z]{3}|stars?)?\)?"
)
_UNITS = {None: 1, "%": 0.01, "k": 1000, "K": 1000}
# Without these marks, the digits of a number with a decimal point, and of one with a decimal comma.
_GROUPED = {
    False: regex.compile(r"(?:\d*|[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:[,' ]\d{3})+))(?:\.\d+)?"),
    True: regex.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}


def read_number(text: str, decimal_comma: bool = False) -> float | None:
    """Return the number, or None. `decimal_comma` decides only what could be read in both ways."""
    found = _match(text)
    for comma in (decimal_comma, not decimal_comma) if found else ():
        if _GROUPED[comma].fullmatch(digits := found["digits"]):
            plain = regex.sub(r"[.' ]" if comma else r"[,' ]", "", digits).replace(",", ".")
            value = float(plain + (found["power"] or "")) * _UNITS[found["unit"]]
            is_negative = found["inner"] or found["sign"] in ("-", "(")
            return (-value if is_negative else value) if value < _LARGEST else None
    return None


def has_decimal_commas(texts: Iterable[str]) -> bool:
    """Return whether more of the numbers can be read only with a decimal comma than only with a point."""
    digits = [found["digits"] for found in map(_match, texts) if found]
    point, comma = (sum(bool(_GROUPED[own].fullmatch(each)) for each in digits) for own in (False, True))
    return comma > point


def _match(text: str) -> regex.Match:
    if len(text := text.strip()) > _MAX_CHARS:
        return None
    return _NUMBER.fullmatch(
        unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    )
