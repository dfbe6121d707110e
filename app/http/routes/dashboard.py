"""Serves the dashboard's files. They are public: all data comes through the API, which needs a login."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; media-src 'self' blob:; "
        "frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
# On Windows, Python takes these from the registry, where `.js` is often text/plain. Browsers refuse to run that.
_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


class _Files(StaticFiles):
    def file_response(self, full_path: Any, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(full_path, *arguments, **options)
        response.headers["Content-Type"] = _TYPES.get(Path(full_path).suffix, "application/octet-stream")
        response.headers.update(_HEADERS)
        return response


def install(app: FastAPI) -> None:
    async def to_dashboard(request: Request) -> Response:
        prefix = request.scope.get("root_path")
        # Relative where no prefix is set, as a proxy may still add one.
        return RedirectResponse(f"{prefix}/admin/" if prefix else "admin/")

    for path in ("/", "/admin"):
        app.add_api_route(path, to_dashboard, include_in_schema=False)
    app.mount("/admin", _Files(directory=str(files("geoshot.app") / "dashboard"), html=True))
