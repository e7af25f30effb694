"""Defines what the methods of every group of routes are built from."""

import re
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from ...errors import InvalidInput, quoted
from .. import bodies
from ..bodies import Body, Examples, examples_body
from ..connection import Connection
from ..responses import Reader, page

PAGE_ROWS = 1000


class RouteGroup:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call

    async def _get(self, path: str, reader: Reader, /, **parameters: Any) -> Any:
        given = {name: value for name, value in parameters.items() if value is not None}
        return await self._call("GET", path, reader, params=given)

    async def _pages(self, path: str, **parameters: Any) -> list[Any]:
        items, cursor = [], None
        while True:
            answer = await self._get(path, page(), cursor=cursor, **parameters)
            items += answer["items"]
            if (cursor := answer["next"]) is None:
                return items

    async def _body(
        self,
        examples: Examples,
        settings: Mapping[str, Any],
        build: Callable[[Examples, Mapping[str, Any]], Body] = examples_body,
    ) -> Body:
        # Rows stay on the caller's thread, since they may come from something like a database cursor.
        work = partial(build, examples, settings)
        return await self._connection.run(work) if bodies.is_file(examples) else work()


def idempotency(key: str | None = None) -> dict[str, str]:
    if key is not None and not (isinstance(key, str) and re.fullmatch(r"[!-~]+", key)):
        raise InvalidInput("invalid_request", "idempotency_key must be visible ASCII, with no spaces.")
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def segment(name: str) -> str:
    if not isinstance(name, str) or not name.strip("."):
        raise InvalidInput("invalid_request", f"{quoted(name)} is not the name of a task, a job or a row.")
    return quote(name, safe="", errors="replace")


def task_path(task_id: str, suffix: str = "") -> str:
    return f"/calibrators/{segment(task_id)}/{suffix}".rstrip("/")


def noted(path: str, note: str | None, **others: object) -> str:
    """Return the path with the note for the task's record of changes, and any other query parameters."""
    query = urlencode(others | ({"note": note} if note else {}), errors="replace")
    return f"{path}?{query}" if query else path
