"""Declares the keys of a response that appear only where they have something to say."""

from typing import Any

from pydantic import Field


def omitted_if(default: Any, description: str) -> Any:
    """Return a field that is left out of the JSON while it has this default."""
    return Field(default=default, exclude_if=lambda value: value == default, description=description)
