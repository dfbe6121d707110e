"""Completes the OpenAPI document with what happens outside FastAPI's view: keys, errors and other projects."""

from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute, iter_route_contexts

from geoshot.app.http import problems
from geoshot.app.http.gate import PUBLIC
from geoshot.app.http.schemas.common import Problem, V2Error
from geoshot.app.projects.lifecycle import DEFAULT

type Document = dict[str, Any]

_IN_PROJECT = "/projects/{project}"
_PROJECT_PARAMETER = {
    "name": "project",
    "in": "path",
    "required": True,
    "schema": {"type": "string"},
    "example": DEFAULT,
}


def operation_id(route: APIRoute) -> str:
    """Generated clients name their methods after these, so renaming a route's function breaks them."""
    return route.name


def install(app: FastAPI) -> None:
    generate = app.openapi

    def complete_document() -> Document:
        if app.openapi_schema is None:
            document = generate()  # FastAPI keeps it as `openapi_schema`.
            _describe_keys_and_errors(document)
            _add_routes_of_any_project(app, document)
        return generate()

    app.openapi = complete_document  # type: ignore[method-assign]


def _describe_keys_and_errors(document: Document) -> None:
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


def _add_routes_of_any_project(app: FastAPI, document: Document) -> None:
    """They get a section of their own, so that the others stay short."""
    served = {route.path for route in iter_route_contexts(app.routes)}
    for path, operations in list(document["paths"].items()):
        if _IN_PROJECT + path in served:
            document["paths"][_IN_PROJECT + path] = {
                method: _in_any_project(operation) for method, operation in operations.items()
            }


def _in_any_project(operation: Document) -> Document:
    return operation | {
        "operationId": f"{operation['operationId']}_in_project",
        "tags": ["in any project"],
        "parameters": [_PROJECT_PARAMETER, *operation.get("parameters", [])],
    }
