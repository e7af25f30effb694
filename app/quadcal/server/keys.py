"""Finds out whom a key belongs to, from the server's settings and from a file that may change at any time."""

import hashlib
import json
import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from quadcal.actor import EVERY_TASK, Actor, KeyRole
from quadcal.errors import InvalidInput
from quadcal.limits import MB
from quadcal.logs import fields

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = MB
_KEY = r"^[!-~]+$"
# Pydantic's own messages are not used, since they may quote a key.
_RULES = {
    "name": "must have 1 to 100 characters, none of them a control character",
    "key": "must be visible ASCII with no spaces or commas",
    "role": "must be admin, label, predict or metrics",
    "tasks": "must be a list of up to 100 task IDs, in which * stands for any characters",
}


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: str = Field(pattern=r"^[^\p{Cc}]{1,100}$")
    key: str = Field(pattern=r"^[!-+\--~]+$")
    role: KeyRole
    tasks: tuple[Annotated[str, Field(pattern=r"^[a-z0-9._*-]{1,64}$")], ...] = Field(
        default=EVERY_TASK, max_length=100
    )


_ENTRIES = TypeAdapter(list[_Entry])


class Keys:
    """Holds a server's keys. It is true if a request needs one, as it does whenever there is a file."""

    def __init__(self, by_role: Mapping[KeyRole, str | None] | None = None, file: Path | None = None) -> None:
        """Read the keys. A role may have several, with commas, so that one can be replaced with no outage."""
        self._given = [
            (key.strip(), Actor(role, role))
            for role, keys in (by_role or {}).items()
            for key in (keys.split(",") if keys else ())
        ]
        if bad := next((actor for key, actor in self._given if not re.fullmatch(_KEY, key)), None):
            detail = f"Each {bad.role} key must be visible ASCII with no spaces, and not be empty."
            raise InvalidInput("invalid_settings", detail)
        if {actor.role for _, actor in self._given} == {"metrics"} and not file:
            detail = "--metrics-key alone would lock every other route."
            raise InvalidInput("invalid_settings", detail, hint="Set the API key or worker token too.")
        self._file, self._content = file, _read(file) if file else b"[]"
        self._actors = _by_digest([*self._given, *_parse(self._content)])

    def __bool__(self) -> bool:
        return bool(self._given or self._file)

    def holder(self, key: str) -> Actor | None:
        # Reading a small file takes microseconds, and unlike its timestamps it cannot miss a change.
        if self._file and (content := _read(self._file)) != self._content:
            self._content = content
            try:
                self._actors = _by_digest([*self._given, *_parse(content)])
                logger.info("The keys file has changed", extra=fields(keys=len(self._actors)))
            except InvalidInput as error:
                logger.error("The last good keys stay in use", extra=fields(cause=error.detail))
        # Only digests are compared, so the timing reveals nothing about a key.
        return self._actors.get(_digest(key))


def _read(file: Path) -> bytes | str:
    """Return the file's content, or else the reason that it cannot be read."""
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return f"{error.strerror}: {file}"
    return content if len(content) <= MAX_FILE_BYTES else f"it is over the limit of {MAX_FILE_BYTES // MB} MB"


def _parse(content: bytes | str) -> list[tuple[str, Actor]]:
    if isinstance(problem := content, bytes):
        try:
            entries = _ENTRIES.validate_python(json.loads(content))
            return [(own.key, Actor(own.name, own.role, own.tasks)) for own in entries]
        except ValidationError as error:
            problem = _explained(error.errors()[0]["loc"])
        except json.JSONDecodeError as error:
            problem = f"it is not JSON ({error.msg}, at line {error.lineno}, column {error.colno})"
        except (ValueError, RecursionError):
            problem = "it is not JSON in UTF-8"
    raise InvalidInput("invalid_settings", f"The keys file cannot be used: {problem}.")


def _explained(place: tuple[int | str, ...]) -> str:
    if not place:
        return 'it must be a list of {"name", "key", "role", "tasks"}'
    entry = f"entry {int(place[0]) + 1}"
    if place[1:] and place[1] in _RULES:
        return f"in {entry}, {place[1]} {_RULES[place[1]]}"
    return f"{entry} must be an object with only name, key, role and tasks"


def _by_digest(keys: Iterable[tuple[str, Actor]]) -> dict[bytes, Actor]:
    actors: dict[bytes, Actor] = {}
    for key, actor in keys:
        if (first := actors.setdefault(_digest(key), actor)) != actor:
            detail = f"One key is given twice, for {first.name!r} and for {actor.name!r}."
            raise InvalidInput("invalid_settings", detail, hint="Give each its own.")
    return actors


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
