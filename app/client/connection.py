"""Requests to a server, with its refusals as exceptions."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx

from geoshot.model.errors import InputError

_BUSY = 503
_TRIES_WHILE_BUSY = 30
_CONNECT_SECONDS = 10


class ApiError(InputError):
    """`status` is that of the server's refusal, or None if no answer came."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status

    @property
    def blames_the_input(self) -> bool:
        return self.status in (413, 422)


def with_scheme(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def is_on_this_machine(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


class Connection:
    def __init__(self, url: str, key: str, timeout: float | None, through_proxy: bool) -> None:
        self.url = url
        self._http = httpx.Client(
            headers={b"Authorization": f"Bearer {key.strip()}".encode()},
            timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            trust_env=through_proxy,
            verify=url.startswith("https"),  # Loading the certificates takes longer than a prediction.
        )

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The answer's JSON, or None if it has no body."""
        with self.stream(method, path, **options) as response:
            body = response.read()
        return json.loads(body) if body else None

    @contextmanager
    def stream(
        self, method: str, path: str, params: dict[str, Any] | None = None, patient: bool = False, **options: Any
    ) -> Iterator[httpx.Response]:
        """Parameters that are None are left out. A `patient` request waits for as long as the server works."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        if patient:
            options["timeout"] = httpx.Timeout(None, connect=_CONNECT_SECONDS)
        try:
            with closing(self._send(method, self.url + path, params=given, **options)) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise ApiError(f"Cannot reach {self.url} ({error}). Is `geoshot serve` running?") from error

    def _send(self, method: str, url: str, **options: Any) -> httpx.Response:
        """A server that says it is busy has changed nothing, so any request may be sent again."""
        for _ in range(_TRIES_WHILE_BUSY - 1):
            response = self._http.send(self._http.build_request(method, url, **options), stream=True)
            if response.status_code != _BUSY:
                return response
            response.close()
            time.sleep(1)
        return self._http.send(self._http.build_request(method, url, **options), stream=True)


def _refusal(response: httpx.Response) -> ApiError:
    if response.headers.get("content-type") == "application/problem+json":
        return ApiError(json.loads(response.read())["detail"], response.status_code)
    return ApiError(f"The server answered {response.status_code} {response.reason_phrase}.", response.status_code)
