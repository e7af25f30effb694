"""Finds a row's nested values by their paths, such as `meta.team`, `choices.0.text` or `messages.reply`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_MAX_PATH_CHARS = 200
_PARTS = "prompt", "reply", "transcript", "system"
_REPLYING = "assistant", "gpt", "model", "bot"
_INSTRUCTING = "system", "developer"


def with_paths(row: Mapping[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """Return the row with the value at each path under that name too, if it has one."""
    found = ((path, value) for path in paths if path not in row for value in _values_at(row, path))
    return {**row, **dict(found)}


def paths_in(value: Any, path: str) -> Iterator[str]:
    """Yield the paths of the plain values within a value. A list of objects shows its first item."""
    if len(path) > _MAX_PATH_CHARS:
        return
    if parts := chat_parts(value) or (isinstance(value, dict) and value):
        for key, own in parts.items():
            yield from paths_in(own, f"{path}.{key}")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield from paths_in(value[0], f"{path}.0")
    else:
        yield path


def chat_parts(value: Any) -> dict[str, str | None]:
    """Return the parts of a list of chat messages, or nothing for any other value.

    They are the last `reply`, the `prompt` that led to it, both as a `transcript`, and the `system` message.
    """
    if not isinstance(value, list) or not value or not all(isinstance(own, dict) for own in value):
        return {}
    roles = [own.get("role", own.get("from")) for own in value]
    if not all(isinstance(role, str) for role in roles) or not {"user", "human"} & set(roles):
        return {}
    said = [(role, _content(own.get("content", own.get("value")))) for role, own in zip(roles, value)]
    turns = [turn for turn in said if turn[0] not in _INSTRUCTING]
    replied = turns[-1][0] in _REPLYING
    return {
        "prompt": _written(turns[:-1] if replied else turns),
        "reply": turns[-1][1] if replied else None,
        "transcript": _written(turns),
        "system": "\n".join(text for role, text in said if role in _INSTRUCTING),
    }


def _values_at(value: Any, path: str) -> list[Any]:
    """Return a list that holds the value at a path, or an empty one. A key may itself have dots."""
    step, _, rest = path.partition(".")
    if isinstance(value, list):
        is_index = step.removeprefix("-").isdecimal() and len(step) < 9
        in_range = is_index and -len(value) <= int(step) < len(value)
        value = {step: value[int(step)]} if in_range else chat_parts(value) if path in _PARTS else None
    if not isinstance(value, Mapping):
        return []
    return [value[path]] if path in value else _values_at(value.get(step), rest) if rest else []


def _content(content: Any) -> str:
    """Return a message's text, which may be a list of parts."""
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(str(text) for text in texts if text is not None)


def _written(turns: list[tuple[Any, str]]) -> str:
    return turns[0][1] if len(turns) == 1 else "\n".join(f"{role}: {text}" for role, text in turns)
