"""Turns every error into an RFC 9457 problem document, or under /v2 into that protocol's own form."""

import json
import logging
from http import HTTPStatus

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from obstore.exceptions import BaseError as StorageError
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Scope

from geoshot.app.errors import ConflictError, GoneError, InDoubtError, NotFoundError, UnavailableError
from geoshot.app.http.errors import HttpError
from geoshot.app.process.memory import is_out_of_memory
from geoshot.app.store.reserve import is_disk_full
from geoshot.model.errors import InputError, LimitError

logger = logging.getLogger(__name__)


# The first that matches applies, so a subclass comes before its parent.
_STATUSES = {
    NotFoundError: 404,
    ConflictError: 409,
    GoneError: 410,
    LimitError: 413,
    InputError: 422,
    UnavailableError: 503,
    InDoubtError: 504,
}


def as_http_error(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return HttpError(status, str(error), {"Retry-After": "1"} if kind is UnavailableError else None)
    if isinstance(error, HTTPException):
        return HttpError(error.status_code, f"{error.detail}.", dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc'][1:])) or e['loc'][0]}: {e['msg']}" for e in error.errors()[:5])
        hint = " Send JSON with the header Content-Type: application/json." if isinstance(error.body, bytes) else ""
        return HttpError(422, f"{'; '.join(problems)}.{hint}")
    if isinstance(error, ClientDisconnect):
        return HttpError(400, "The connection closed before the body was complete.")
    if is_disk_full(error):
        return HttpError(507, "The server's disk is full.")
    if is_out_of_memory(error):
        logger.warning("%s", error)
        return as_http_error(UnavailableError("The server is out of memory for this request."))
    if isinstance(error, exc.OperationalError | exc.TimeoutError | StorageError):
        logger.warning("%s", error)
        part = "file store" if isinstance(error, StorageError) else "database"
        return as_http_error(UnavailableError(f"The {part} is not available."))
    logger.error("A request failed", exc_info=error)
    return HttpError(500, "The server failed. Its log has the cause, under this answer's X-Request-ID.")


def document(error: HttpError) -> dict[str, object]:
    return {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "detail": error.detail,
    }


def in_v2(path: str) -> bool:
    return path == "/v2" or path.startswith("/v2/")


def respond(error: Exception, scope: Scope) -> Response:
    known = as_http_error(error)
    body = document(known)
    kind = "application/problem+json"
    if in_v2(scope["path"].removeprefix(scope.get("root_path", ""))):
        body = {"error": known.detail}
        kind = "application/json"
    # json.dumps escapes what it cannot encode, such as a lone surrogate in a name that is being refused.
    return Response(json.dumps(body), known.status, known.headers, kind)


def install(app: FastAPI) -> None:
    """FastAPI answers these two itself. Everything else reaches the gate."""

    async def handle(request: Request, error: Exception) -> Response:
        return respond(error, request.scope)

    app.add_exception_handler(HTTPException, handle)
    app.add_exception_handler(RequestValidationError, handle)
