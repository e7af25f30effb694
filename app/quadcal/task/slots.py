"""Finds and fills a template's slots.

An identifier in braces is always a slot. Any other name is one only if it is `declared`, so that the braces
in a stored template never change their meaning.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence

# These limit the slots that are declared.
MAX_SLOTS, MAX_SLOT_CHARS = 32, 200

_BRACED = re.compile(r"\{([^{}]+)\}")
_IDENTIFIER = re.compile(r"[^\W\d]\w*")


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def can_be_slot(name: str) -> bool:
    return 0 < len(name) <= MAX_SLOT_CHARS and name == name.strip() and not {"{", "}"} & set(name)


def braced(template: str) -> list[str]:
    """Return the distinct names in braces that are not identifiers, but could be declared as slots."""
    names = dict.fromkeys(_BRACED.findall(template))
    return [name for name in names if can_be_slot(name) and not is_identifier(name)]


def find_slots(template: str, declared: Container[str]) -> Iterator[re.Match[str]]:
    return (found for found in _BRACED.finditer(template) if _is_slot(found[1], declared))


def slots(template: str, declared: Sequence[str] = ()) -> list[str]:
    """Return the template's distinct field names, in order, without `label`."""
    names = dict.fromkeys(slot[1] for slot in find_slots(template, set(declared)))
    return [name for name in names if name != "label"]


def fill(template: str, values: Mapping[str, str], declared: Container[str]) -> str:
    """Fill the template's slots in one pass. Values are not expanded again, and other braces are text."""
    return _BRACED.sub(lambda found: values[found[1]] if _is_slot(found[1], declared) else found[0], template)


def _is_slot(name: str, declared: Container[str]) -> bool:
    return name in declared or is_identifier(name)
