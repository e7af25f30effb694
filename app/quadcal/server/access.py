"""Decides who may call which route, from the headers alone and before any of the body is read."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from quadcal.actor import ACTOR, Actor, KeyRole
from quadcal.errors import Forbidden, Unauthorized, quoted
from quadcal.server.keys import Keys
from quadcal.settings import ServerSettings

_PUBLIC = re.compile(r"/(healthz|readyz|docs|redoc|openapi\.json|static/[\w.-]+)?")
# Every other route is for the admin alone. Each pattern is of a method and a path.
_ROUTES: dict[KeyRole, re.Pattern[str]] = {
    "label": re.compile(
        r"GET /key|GET /models/[^/]+|POST /calibrators/[^/]+/(to-label|feedback)"
        r"|DELETE /calibrators/[^/]+/feedback/rows/[^/]+"
    ),
    "predict": re.compile(r"\w+ (/predict|/models/[^/]+|/v1/systemone|/v1/models)"),
    "metrics": re.compile(r"\w+ /metrics"),
}
_OF_TASK = re.compile(r"/(?:calibrators|models)/([^/]{1,64})(/.*)?", re.DOTALL)
_NOBODY = Actor(tasks=())
# Nobody can register these names on the public internet.
_PRIVATE_NAME = re.compile(r"[^.]*|.*\.(localhost|local|internal|svc)")


@dataclass(frozen=True)
class Access:
    """Holds a server's keys and allowed host names, and checks requests against them."""

    keys: Keys = field(default_factory=Keys)
    allowed_hosts: tuple[str, ...] = ()
    exposed: bool = False  # This is true if the server listens beyond loopback.

    @classmethod
    def from_settings(
        cls, server: ServerSettings, admin: str | None, predict: str | None = None, file: Path | None = None
    ) -> Self:
        keys = Keys({"metrics": server.metrics_key, "predict": predict, "admin": admin}, file)
        hosts = tuple(
            filter(None, (name.strip().lower() for name in (server.allowed_hosts or "").split(",")))
        )
        address = _ip_address(server.host)
        return cls(keys, hosts, exposed=not (address.is_loopback if address else server.host == "localhost"))

    def check(self, method: str, path: str, headers: Headers) -> Actor:
        """Return who is calling. Raise if the request is not allowed."""
        if method in ("GET", "HEAD") and _PUBLIC.fullmatch(path):
            return _NOBODY
        if self.keys:
            return self._check_key(method, path, headers.get("authorization", ""))
        self._check_host(headers)
        self._check_site(method, headers)
        return Actor()

    def _check_key(self, method: str, path: str, authorization: str) -> Actor:
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (actor := self.keys.holder(key.strip())):
            problem = "The key is not valid" if scheme.lower() == "bearer" else "This server needs a key"
            raise Unauthorized(
                "unauthorized", f"{problem}.", hint="Send the header Authorization: Bearer KEY."
            )
        if actor.role != "admin" and not _ROUTES[actor.role].fullmatch(f"{method} {path}"):
            raise Forbidden("forbidden", f"This is a {actor.role} key, and the route needs an admin key.")
        if found := _OF_TASK.fullmatch(path):
            (actor.require_own_name if found[2] == "/import" else actor.require_visible)(found[1])
        return actor

    def _check_host(self, headers: Headers) -> None:
        """Refuse unknown host names, to prevent DNS rebinding.

        A site can point its own name at this server's address, and so share its origin.
        """
        name = _host_name("//" + headers.get("host", ""))
        if name is not None and (_ip_address(name) or _PRIVATE_NAME.fullmatch(name)):
            return
        from_browser = "origin" in headers or headers.get("user-agent", "").startswith("Mozilla/")
        if self.exposed and not self.allowed_hosts and not from_browser:
            return
        if not {name, "*"} & set(self.allowed_hosts):
            detail = f"With no key set, this server does not answer to the name {quoted(name)}."
            raise Forbidden("host_not_allowed", detail, hint="Set a key, or add the name to --allowed-hosts.")

    def _check_site(self, method: str, headers: Headers) -> None:
        """Refuse requests that a browser sends from the pages of another site."""
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if site:
            navigation = method == "GET" and headers.get("sec-fetch-mode") == "navigate"
            same_site = site in ("same-origin", "none") or navigation
        else:
            same = origin and origin.partition("://")[2].lower() == headers.get("host", "").lower()
            same_site = bool(origin is None or same)
        if not same_site:
            detail = "With no key set, this server refuses requests from the pages of other sites."
            raise Forbidden("cross_site_request", detail, hint="Set a key.")


OPEN = Access()


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        token = ACTOR.set(self._access.check(scope["method"], path, Headers(scope=scope)))
        try:
            return await self._app(scope, receive, send)
        finally:
            ACTOR.reset(token)


def require_admin(what: str) -> None:
    """Refuse a part of a request that is not for every caller of its route."""
    if (role := ACTOR.get().role) != "admin":
        raise Forbidden("forbidden", f"This is a {role} key, and {what} needs an admin key.")


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _host_name(url: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return None
