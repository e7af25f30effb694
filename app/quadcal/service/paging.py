"""Cuts a list of rows into pages that keep within the limit on an answer's size."""

from collections.abc import Iterable
from typing import TypeVar

from pydantic_core import to_json

from quadcal.limits import MB, Limits

Item = TypeVar("Item")


def first_page(items: Iterable[Item], most: int | None, limits: Limits) -> tuple[list[Item], bool]:
    """Return the items that fit in one answer, but at least one, and whether any are left."""
    page: list[Item] = []
    left = limits.max_answer_mb * MB
    for item in items:
        left -= len(to_json(item)) + 1
        if len(page) == most or (page and left < 0):
            return page, True
        page.append(item)
    return page, False
