"""Assembles the HTTP application."""

import re
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from starlette.middleware.cors import CORSMiddleware

from geoshot.app.http import openapi, problems
from geoshot.app.http.gate import Gate
from geoshot.app.http.parameters import refuse_ignored_parameters
from geoshot.app.http.routers import include_routes
from geoshot.app.http.routes import dashboard
from geoshot.app.http.services import Services
from geoshot.model.errors import InputError

_DESCRIPTION = """An image classifier that learns new classes from a few photos while it runs.

Press **Authorize** and paste the key that `geoshot key` prints. The routes act on the project `default`. For another
one, use their copies in the last section, **in any project**."""

_ORIGIN = re.compile(r"\*|[a-z][a-z\d+.-]*://[^/?#*@\s]+")
_DEFAULT_PORT = re.compile(r"^(http://.+):80$|^(https://.+):443$")


def create_app(services: Services) -> FastAPI:
    app = FastAPIOffline(
        title="geoshot",
        version=version("geoshot"),
        description=_DESCRIPTION,
        redoc_url=None,
        static_url="/docs/static",
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
        dependencies=[Depends(refuse_ignored_parameters)],
        generate_unique_id_function=openapi.operation_id,
    )
    app.state.services = services
    include_routes(app)
    dashboard.install(app)
    problems.install(app)
    openapi.install(app)
    app.add_middleware(Gate, services=services)
    if origins := allowed_origins(services.store.settings.cors_origins):
        # Added last, so that it comes before the gate: a browser's preflight request has no key.
        # Credentials and the dashboard's header are not allowed, so the login cookie is of no use to other pages.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "X-Request-ID"],
            expose_headers=["Location", "Retry-After", "X-Request-ID", "Content-Disposition"],
            allow_private_network=True,
        )
    return app


def allowed_origins(setting: str) -> list[str]:
    """As browsers write them: in lower case, with no slash at the end and no default port."""
    origins = []
    for typed in filter(None, map(str.strip, setting.split(","))):
        origin = _DEFAULT_PORT.sub(r"\1\2", typed.lower().removesuffix("/"))
        if not _ORIGIN.fullmatch(origin):
            raise InputError(f"cors_origins has {typed!r}, but an origin looks like https://till.example:8443.")
        origins.append(origin)
    return origins
