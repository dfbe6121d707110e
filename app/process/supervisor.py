"""Keeps one worker running beside the API. One that freezes or hangs is ended by its watchdog, and so replaced too."""

import logging
import os
import threading

from geoshot.app.process.children import child
from geoshot.app.settings import Settings

logger = logging.getLogger(__name__)

# While predictions want every core, Linux gives a worker of this priority three tenths of the time.
_NICENESS = 4


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._supervise, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _supervise(self) -> None:
        while not self._stopping.is_set():
            with child(self._settings, "geoshot.app.worker") as worker:
                _lower_priority(worker.pid)
                while worker.poll() is None:
                    if self._stopping.wait(0.2):
                        return
            logger.warning("The worker ended with status %d, and is started again", worker.returncode)
            self._stopping.wait(1)


def _lower_priority(pid: int) -> None:
    if hasattr(os, "setpriority"):  # Windows has none.
        own = os.getpriority(os.PRIO_PROCESS, 0)
        os.setpriority(os.PRIO_PROCESS, pid, min(own + _NICENESS, 19))
