"""What every request passes before its route, and before any of its body is read."""

import logging
import re
import time
import uuid

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from geoshot.app.http import problems
from geoshot.app.http.errors import HttpError
from geoshot.app.http.services import Services
from geoshot.app.process import logs
from geoshot.app.projects.keys import Principal
from geoshot.model.errors import LimitError

logger = logging.getLogger(__name__)

COOKIE = "geoshot"
# Another site cannot make a browser send a header of ours, as no cross-origin request is ever allowed.
DASHBOARD_HEADER = "x-geoshot-dashboard"

PUBLIC = re.compile(r"/|(/v2)?/health/\w+|/openapi\.json|/(docs|admin)(/.*)?|/login")
# These routes read their own bodies, under their own limits. FastAPI reads the others' whole.
_STREAMING = re.compile(
    r"(/projects/[^/]+)?/(predict|embed|explain|negatives|tests|import|base|classes/[^/]+/(shots|tests))"
    r"|/v2/models/.+/infer"
)
_SMALL_BODY = 100_000
_PLAIN_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class Gate:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        prefix = scope.get("root_path", "")
        # Routes see the path still encoded, or the slash in a class named AC/DC would split it.
        path = _without(prefix, scope["raw_path"].decode("latin-1"))
        scope["path"] = prefix + path
        request, started, status = Request(scope), time.perf_counter(), 0
        given = request.headers.get("x-request-id", "")
        logs.request_id.set(request_id := given if _PLAIN_ID.fullmatch(given) else uuid.uuid4().hex[:16])

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                ours = [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message.get("headers", []), *ours]
            await send(message)

        try:
            if not PUBLIC.fullmatch(path):
                scope["principal"] = self._authenticate(request)
            await self._app(scope, receive if _STREAMING.fullmatch(path) else await _small_body(receive), send_marked)
        except Exception as error:
            if status:
                raise
            await problems.respond(error, scope)(scope, receive, send_marked)
        finally:
            self._services.metrics.responses.labels(status).inc()
            if status >= 400 or request.method != "GET":
                fields = {
                    "method": request.method,
                    "path": path,
                    "status": status,
                    "ms": round(1000 * (time.perf_counter() - started)),
                }
                logger.info("%s %s %d %d ms", *fields.values(), extra={"fields": fields})

    def _authenticate(self, request: Request) -> Principal:
        keys, (scheme, _, key) = self._services.keys, request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            principal, why = keys.by_key(key.strip()), "The key is wrong or has been revoked."
        elif cookie := request.cookies.get(COOKIE):
            principal, why = keys.by_cookie(cookie), "The login has expired."
            if principal and request.method not in ("GET", "HEAD") and DASHBOARD_HEADER not in request.headers:
                raise HttpError(403, "A login cookie changes things only from the dashboard. Send a key instead.")
        else:
            principal, why = None, "Send a key as `Authorization: Bearer KEY`. `geoshot key` prints the admin key."
        if principal is None:
            raise HttpError(401, why, {"WWW-Authenticate": "Bearer"})
        return principal


def _without(prefix: str, path: str) -> str:
    """uvicorn always adds the prefix, so it is there twice if the proxy left it on."""
    path = path.removeprefix(prefix)
    return (path.removeprefix(prefix) or "/") if f"{path}/".startswith(f"{prefix}/") else path


async def _small_body(receive: Receive) -> Receive:
    messages, size = [await receive()], 0
    while (size := size + len(messages[-1].get("body", b""))) <= _SMALL_BODY and messages[-1].get("more_body"):
        messages.append(await receive())
    if size > _SMALL_BODY:
        raise LimitError(f"This route takes a body of at most {_SMALL_BODY // 1000} kB.")

    async def replay() -> Message:
        return messages.pop(0) if messages else await receive()

    return replay
