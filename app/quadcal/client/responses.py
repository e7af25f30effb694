"""Reads a response, and tells an answer of any QuadCal release from another server's."""

from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, TypeAlias

import httpx

from ..errors import QuadCalError, error_of
from .codec import loads

# A reader returns what a response holds, and raises ValueError if that is not what its route gives.
Reader: TypeAlias = Callable[[httpx.Response], Any]


def having(**keys: type | UnionType) -> Reader:
    """Return a reader of a JSON object that has these keys, with values of these types."""

    def read(response: httpx.Response) -> Any:
        body = loads(response.content)
        _expect(isinstance(body, dict) and all(isinstance(body.get(key, ...), keys[key]) for key in keys))
        return body

    return read


def about_version(**keys: type | UnionType) -> Reader:
    return having(task_id=str, version=int, **keys)


def page(**keys: type | UnionType) -> Reader:
    return having(items=list, next=str | int | None, **keys)


JOB = having(id=str, task_id=str, status=str, version=int | None, result=dict | None, error=dict | None)


def nothing(response: httpx.Response) -> None:
    _expect(response.status_code == 204)


def lists(response: httpx.Response) -> Any:
    body = response.json()
    _expect(isinstance(body, list) and all(isinstance(item, list) for item in body))
    return body


def zip_file(response: httpx.Response) -> bytes:
    _expect(response.content.startswith(b"PK"))
    return response.content


def prometheus_text(response: httpx.Response) -> str:
    _expect("# TYPE quadcal_" in response.text)
    return response.text


def read_response(response: httpx.Response, reader: Reader, address: httpx.URL) -> Any:
    """Return what a response holds, or raise the error that it reports, or `unexpected_answer`."""
    status = response.status_code
    try:
        if response.is_success:
            return reader(response)
        _expect(response.is_error)
        error = reported_error(status, having(code=str, detail=str)(response))
    except (ValueError, RecursionError):
        detail = f"{address} answered {status}, and not as QuadCal does."
        error = error_of(status, "unexpected_answer", detail, "Check the URL, and any proxy.")
    wait = response.headers.get("Retry-After", "")
    error.status, error.retry_after = status, float(wait) if wait.isdecimal() else None
    raise error


def reported_error(status: int, problem: Mapping[str, Any]) -> QuadCalError:
    """Return the exception for a problem response, or for the error of a failed job."""
    return error_of(
        status, problem["code"], problem["detail"], problem.get("hint", ""), problem.get("params")
    )


def _expect(condition: bool) -> None:
    if not condition:
        raise ValueError("The response is not QuadCal's.")
