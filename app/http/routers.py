"""The list of all routes."""

from fastapi import FastAPI

from geoshot.app.http.routes import (
    access,
    base,
    classes,
    health,
    history,
    predict,
    projects,
    quality,
    review,
    shots,
    transfer,
    v2,
)


def include_routes(app: FastAPI) -> None:
    """A project's routes exist twice: as they are for the default project, and under /projects/{project} for any."""
    in_project = (predict, shots, classes, history, quality, review, transfer, base)
    for module in in_project:
        app.include_router(module.router)
    for module in in_project:
        app.include_router(module.router, prefix="/projects/{project}", include_in_schema=False)
    for router in (projects.router, access.router, access.login_router, v2.router, health.router, health.probes):
        app.include_router(router)
