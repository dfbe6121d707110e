"""uvicorn, with an end that answers the requests under way and then comes in bounded time."""

import asyncio
import logging
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from geoshot.app.http.services import Services
from geoshot.app.process import children

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20
_WAIT_FOR_JOBS = 5


class DrainingServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, services: Services) -> None:
        super().__init__(config)
        self._services = services

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Changes that wait for the database would soon fill the default pool, which predictions use too.
        threads = 2 * self._services.store.settings.max_requests
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads, "request"))
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_WAIT_FOR_JOBS, self._services.leaving.set)
        # A thread cannot be cancelled, and a long import would keep the process. Stopping dead loses nothing stored.
        deadline = threading.Timer(DRAIN_SECONDS, _cut_off)
        deadline.daemon = True
        deadline.start()
        await super().shutdown(sockets)


def _cut_off() -> None:
    logger.warning("Requests that were still running after %d seconds are cut off", DRAIN_SECONDS)
    children.kill_all()
    os._exit(0)
