"""Decides who may call which route, from the headers alone and before any of the body is read."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from quadcal.errors import Forbidden, InvalidInput, Unauthorized, quoted
from quadcal.settings import ServerSettings

Role = Literal["admin", "predict", "metrics"]

_ROLE = "quadcal.role"
_PUBLIC = re.compile(r"/(healthz|readyz|docs|redoc|openapi\.json|static/[\w.-]+)?")
# Every other route is for the admin alone.
_ROUTES: dict[Role, re.Pattern[str]] = {
    "predict": re.compile(r"/predict|/models/[^/]+|/v1/systemone|/v1/models"),
    "metrics": re.compile(r"/metrics"),
}
# Nobody can register these names on the public internet.
_PRIVATE_NAME = re.compile(r"[^.]*|.*\.(localhost|local|internal|svc)")


@dataclass(frozen=True)
class Access:
    """Holds a server's keys and allowed host names, and checks requests against them."""

    roles: Mapping[bytes, Role] = field(default_factory=dict)  # This maps the digest of each key to its role.
    allowed_hosts: tuple[str, ...] = ()
    exposed: bool = False  # This is true if the server listens beyond loopback.

    @classmethod
    def from_settings(cls, server: ServerSettings, admin: str | None, predict: str | None = None) -> Self:
        """Build the rules from the settings and the keys.

        A role may have several keys, separated by commas, so that one can be replaced with no outage.
        """
        keys_by_role: dict[Role, str | None] = {
            "metrics": server.metrics_key,
            "predict": predict,
            "admin": admin,
        }
        roles: dict[bytes, Role] = {}
        for role, keys in keys_by_role.items():
            for key in map(str.strip, keys.split(",")) if keys else []:
                if not re.fullmatch(r"[!-~]+", key):
                    detail = f"Each {role} key must be visible ASCII with no spaces, and not be empty."
                    raise InvalidInput("invalid_settings", detail)
                if roles.setdefault(_digest(key), role) != role:
                    detail = "One key is given for two roles."
                    raise InvalidInput("invalid_settings", detail, hint="Give each its own.")
        if set(roles.values()) == {"metrics"}:
            detail = "--metrics-key alone would lock every other route."
            raise InvalidInput("invalid_settings", detail, hint="Set the API key or worker token too.")
        hosts = tuple(
            filter(None, (name.strip().lower() for name in (server.allowed_hosts or "").split(",")))
        )
        address = _ip_address(server.host)
        return cls(roles, hosts, exposed=not (address.is_loopback if address else server.host == "localhost"))

    def check(self, method: str, path: str, headers: Headers) -> Role | None:
        """Return the caller's role, or None for a public route. Raise if the request is not allowed."""
        if method in ("GET", "HEAD") and _PUBLIC.fullmatch(path):
            return None
        if self.roles:
            return self._check_key(path, headers.get("authorization", ""))
        self._check_host(headers)
        self._check_site(method, headers)
        return "admin"

    def _check_key(self, path: str, authorization: str) -> Role:
        scheme, _, key = authorization.partition(" ")
        offered = _digest(key.strip())
        # All digests have the same length and all are compared, so the timing reveals nothing.
        found = [role for digest, role in self.roles.items() if hmac.compare_digest(digest, offered)]
        if scheme.lower() != "bearer" or not found:
            problem = "The key is not valid" if scheme.lower() == "bearer" else "This server needs a key"
            raise Unauthorized(
                "unauthorized", f"{problem}.", hint="Send the header Authorization: Bearer KEY."
            )
        if found[0] != "admin" and not _ROUTES[found[0]].fullmatch(path):
            raise Forbidden("forbidden", f"This is a {found[0]} key, and the route needs an admin key.")
        return found[0]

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
        if scope["type"] == "http":
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            scope[_ROLE] = self._access.check(scope["method"], path, Headers(scope=scope))
        await self._app(scope, receive, send)


def require_admin(scope: Scope, what: str) -> None:
    """Refuse a part of a request that is not for every caller of its route."""
    if (role := scope.get(_ROLE)) != "admin":
        raise Forbidden("forbidden", f"This is a {role} key, and {what} needs an admin key.")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _host_name(url: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return None
