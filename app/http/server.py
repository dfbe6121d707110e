"""Runs the API, and a worker beside it. This process never imports torch."""

import gc
import logging
import os
import signal
import socket
import sys

import uvicorn

from geoshot.app.admin_key import login_link, url_of
from geoshot.app.http.api import create_app
from geoshot.app.http.draining import DrainingServer
from geoshot.app.http.services import Services
from geoshot.app.process import children, memory
from geoshot.app.process.background import logged, repeat
from geoshot.app.process.supervisor import Supervisor
from geoshot.app.process.watchdog import watchdog
from geoshot.app.projects.erasure import erase
from geoshot.app.projects.lifecycle import DEFAULT
from geoshot.app.settings import Settings
from geoshot.app.store import caches, trash
from geoshot.app.store.reserve import keep_reserve
from geoshot.app.store.store import Store
from geoshot.model.errors import InputError
from geoshot.model.files import write_atomically

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    watchdog.start(settings.frozen_after, settings.hung_after, settings.log_format)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once requests have drained.
    with _bind(settings) as listener:
        store = Store.open(settings)
        supervisor = Supervisor(settings)
        try:
            if settings.worker:
                supervisor.start()
            memory.keep_no_large_blocks()
            services = Services.start(store)
            _start_chores(services)
            config = uvicorn.Config(
                create_app(services),
                root_path=settings.root_path,
                log_config=None,
                access_log=False,
                ws="none",
                lifespan="off",
                server_header=False,
                timeout_keep_alive=75,  # Longer than a proxy's, so that it never reuses a connection as it closes.
            )
            gc.freeze()  # What start-up made lasts, and scanning it again would stall requests.
            listener.listen(config.backlog)
            _announce(services, url_of(settings.host, listener.getsockname()[1]) + settings.root_path)
            DrainingServer(config, services).run([listener])
        finally:
            supervisor.stop()
            children.kill_all()


def _start_chores(services: Services) -> None:
    """These run here and not in the worker, since they must be done on time even while there is no worker."""
    store = services.store
    repeat(lambda: erase(store), store.settings.erase_every)
    repeat(lambda: trash.empty(store), store.settings.erase_every)
    repeat(lambda: keep_reserve(store), 5)
    repeat(lambda: services.reports.keep_up(services.live.projects.values()), 1)
    caches.keep_tidy(store)
    memory.keep_giving_back()


def _bind(settings: Settings) -> socket.socket:
    """Before the slow part of starting, so that a port in use is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. See --host and --port."
        ) from None
    return listener


def _announce(services: Services, url: str) -> None:
    data_dir = services.store.settings.data_dir
    logged(lambda: write_atomically(data_dir / "url", url.encode()))  # A full disk need not stop predictions.
    details = ""
    if snapshot := services.live.projects.get(DEFAULT):
        runtime = snapshot.base.runtime
        details = f" on {runtime.device} in {runtime.report.precision}"
        details += f": the base {snapshot.base.name}, {len(snapshot.names)} enrolled classes"
    logger.info("Serving at %s%s, data in %s", url, details, data_dir)
    if sys.stdout.isatty():  # Never into a log file.
        key = services.keys.admin_key
        print(f"\nDashboard:  {login_link(url, key)}")
        print(f"Try it:     curl -H 'Authorization: Bearer {key}' -F files=@photo.jpg {url}/predict\n", flush=True)
