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
# Another site cannot make a browser send a header of ours, as no cross-origin request is ever allowed this one.
DASHBOARD_HEADER = "x-geoshot-dashboard"

PUBLIC = re.compile(r"/|(/v2)?/health/\w+|/openapi\.json|/(docs|admin)(/.*)?|/login")
# These routes read their own bodies, under their own limits. FastAPI reads the others' whole.
_STREAMING = re.compile(
    r"(/projects/[^/]+)?/"
    r"(predict|detect|embed|explain|negatives|tests|corrections|undo|import(/.+)?|base|classes/[^/]+/(shots|tests))"
    r"|/v2/models/.+/infer"
)
_SMALL_BODY = 100_000
_PLAIN_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class Gate:
    """Checks the key, bounds small bodies, turns errors into answers, and logs."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        prefix = scope.get("root_path", "")
        # Routes see the path still encoded, or the slash in a class named AC/DC would split it.
        path = _without_prefix(scope["raw_path"].decode("latin-1"), prefix)
        scope["path"] = prefix + path
        request = Request(scope)
        request_id = _request_id(request)
        logs.request_id.set(request_id)
        status = 0

        async def send_with_our_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                ours = [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message.get("headers", []), *ours]
            await send(message)

        try:
            if not PUBLIC.fullmatch(path):
                scope["principal"] = self._authenticate(request)
            receive_body = receive if _STREAMING.fullmatch(path) else await _small_body(receive)
            await self._app(scope, receive_body, send_with_our_headers)
        except Exception as error:
            if status:  # The answer has begun, so all that is left is to cut the connection.
                raise
            await problems.respond(error, scope)(scope, receive, send_with_our_headers)
        finally:
            self._services.metrics.responses.labels(status).inc()
            if status >= 400 or request.method != "GET":
                _log(request.method, path, status, time.perf_counter() - started)

    def _authenticate(self, request: Request) -> Principal:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _known(self._services.keys.by_key(key.strip()), "The key is wrong or has been revoked.")
        cookie = request.cookies.get(COOKIE)
        if not cookie:
            raise _unauthorised("Send a key as `Authorization: Bearer KEY`. `geoshot key` prints the admin key.")
        principal = _known(self._services.keys.by_cookie(cookie), "The login has expired.")
        if request.method not in ("GET", "HEAD") and DASHBOARD_HEADER not in request.headers:
            raise HttpError(403, "A login cookie changes things only from the dashboard. Send a key instead.")
        return principal


def _known(principal: Principal | None, why_not: str) -> Principal:
    if principal is None:
        raise _unauthorised(why_not)
    return principal


def _unauthorised(why: str) -> HttpError:
    return HttpError(401, why, {"WWW-Authenticate": "Bearer"})


def _request_id(request: Request) -> str:
    """The caller's own, if it is safe to put into a log."""
    given = request.headers.get("x-request-id", "")
    return given if _PLAIN_ID.fullmatch(given) else uuid.uuid4().hex[:16]


def _log(method: str, path: str, status: int, seconds: float) -> None:
    fields = {"method": method, "path": path, "status": status, "ms": round(1000 * seconds)}
    logger.info("%s %s %d %d ms", *fields.values(), extra={"fields": fields})


def _without_prefix(path: str, prefix: str) -> str:
    """uvicorn always adds the prefix, so it is there twice if the proxy left it on."""
    path = path.removeprefix(prefix)
    if f"{path}/".startswith(f"{prefix}/"):
        return path.removeprefix(prefix) or "/"
    return path


async def _small_body(receive: Receive) -> Receive:
    """Takes in the whole body, unless it is too large, and gives it out again."""
    messages: list[Message] = []
    size = 0
    while not messages or messages[-1].get("more_body"):
        messages.append(await receive())
        size += len(messages[-1].get("body", b""))
        if size > _SMALL_BODY:
            raise LimitError(f"This route takes a body of at most {_SMALL_BODY // 1000} kB.")

    async def replay() -> Message:
        return messages.pop(0) if messages else await receive()

    return replay
