"""Serves the web page, which is static files that call the public routes, and the API's reference."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_redoc_html, get_swagger_ui_html

from quadcal.datasets import SAMPLE
from quadcal.errors import NotFound

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".csv": "text/csv",
}
# Swagger UI and ReDoc use inline code. The policy keeps ReDoc from fetching its maker's logo.
_REFERENCE_HEADERS = {"Content-Security-Policy": "default-src 'self' 'unsafe-inline' data: blob:"}


def page_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    folders = (files(package) / "static" for package in ("fastapi_offline", __package__))
    sources = [*(source for folder in folders for source in folder.iterdir()), SAMPLE]
    contents = {
        source.name: source.read_bytes() for source in sources if PurePath(source.name).suffix in _TYPES
    }
    headers = _page_headers(contents["index.html"])

    @routes.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in contents:
            raise NotFound("not_found", "The page has no such file.")
        return Response(contents[name], headers=headers, media_type=_TYPES[PurePath(name).suffix])

    @routes.get("/")
    async def home() -> Response:
        return await static("index.html")

    @routes.get("/docs")
    async def swagger_ui(request: Request) -> Response:
        root = request.scope["root_path"]
        response = get_swagger_ui_html(
            openapi_url=f"{root}/openapi.json",
            title="API reference · QuadCal",
            swagger_js_url=f"{root}/static/swagger-ui-bundle.js",
            swagger_css_url=f"{root}/static/swagger-ui.css",
            swagger_favicon_url=f"{root}/static/icon.svg",
        )
        response.headers.update(_REFERENCE_HEADERS)
        return response

    @routes.get("/redoc")
    async def redoc(request: Request) -> Response:
        root = request.scope["root_path"]
        response = get_redoc_html(
            openapi_url=f"{root}/openapi.json",
            title="API reference · QuadCal",
            redoc_js_url=f"{root}/static/redoc.standalone.js",
            redoc_favicon_url=f"{root}/static/icon.svg",
            with_google_fonts=False,
        )
        response.headers.update(_REFERENCE_HEADERS)
        return response

    return routes


def _page_headers(index: bytes) -> dict[str, str]:
    """Return headers under which a text could run nothing and reach nowhere, even if it became markup."""
    [inline] = re.findall(rb"<script>(.*?)</script>", index)
    scripts = f"script-src 'self' 'sha256-{base64.b64encode(hashlib.sha256(inline).digest()).decode()}'"
    return {
        "Content-Security-Policy": f"default-src 'self'; {scripts}; base-uri 'none'; frame-ancestors 'none'",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }
