"""Assembles the HTTP application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from geoshot.app.http import problems
from geoshot.app.http.gate import PUBLIC, Gate
from geoshot.app.http.routers import include_routes
from geoshot.app.http.routes import dashboard
from geoshot.app.http.schemas.common import Problem, V2Error
from geoshot.app.http.services import Services

_DESCRIPTION = """An image classifier that learns new classes from a few photos while it runs.

Press **Authorize** and paste the key that `geoshot key` prints. The routes act on the project `default`; each
also exists under `/projects/{project}`."""


def create_app(services: Services) -> FastAPI:
    app = FastAPIOffline(
        title="geoshot",
        version=version("geoshot"),
        description=_DESCRIPTION,
        redoc_url=None,
        static_url="/docs/static",
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.services = services
    include_routes(app)
    dashboard.install(app)
    problems.install(app)
    app.add_middleware(Gate, services=services)
    generate = app.openapi
    app.openapi = lambda: app.openapi_schema or _describe_gate(generate())  # type: ignore[method-assign]
    return app


def _describe_gate(document: dict[str, Any]) -> dict[str, Any]:
    """Keys are checked and errors are shaped outside FastAPI's view."""
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for model in (Problem, V2Error):
        components["schemas"][model.__name__] = model.model_json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    problem = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    v2_error = {"application/json": {"schema": {"$ref": "#/components/schemas/V2Error"}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if PUBLIC.fullmatch(path) else [{"key": []}]
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {
                "description": "An error, with its cause",
                "content": v2_error if problems.in_v2(path) else problem,
            }
    return document
