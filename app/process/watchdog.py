"""Ends this process if it freezes or its work gets stuck, so that it lets go of its job and its locks.

A thread sends a pulse to a small child process, the watcher, which kills this one when the pulse stops. Both count
their own ticks and never read a clock, so the time that a laptop spends asleep is no hang.

Until `start` is called, nothing here has any effect.
"""

import logging
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from geoshot.app.process.watcher import ARMED, AT_EASE, TICK

logger = logging.getLogger(__name__)


class Watchdog:
    def __init__(self) -> None:
        self._watcher: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._guarded_blocks = 0
        self._working_thread: int | None = None
        self._seconds_without_progress = 0.0

    def start(self, frozen_after: float, hung_after: float, log_format: str) -> None:
        """Both limits are in seconds."""
        arguments = [str(os.getpid()), str(frozen_after), str(hung_after), log_format]
        self._watcher = subprocess.Popen(
            [sys.executable, "-P", "-m", "geoshot.app.process.watcher", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Or Ctrl-Z would freeze the watcher too.
        )
        assert self._watcher.stdin
        os.set_blocking(self._watcher.stdin.fileno(), False)
        threading.Thread(target=self._run, args=[hung_after], daemon=True).start()

    @contextmanager
    def kill_if_frozen(self) -> Iterator[None]:
        """For a block that holds something which others wait for. It may take as long as it needs."""
        self._send_pulse(opened_blocks=1)
        try:
            yield
        finally:
            self._send_pulse(opened_blocks=-1)

    @contextmanager
    def kill_if_stuck(self) -> Iterator[None]:
        """For a block that calls `show_progress` as it goes. A process runs one such block at a time."""
        self.show_progress()
        self._working_thread = threading.get_ident()
        try:
            yield
        finally:
            self._working_thread = None

    def show_progress(self) -> None:
        self._seconds_without_progress = 0.0

    def _run(self, hung_after: float) -> None:
        while True:
            self._send_pulse()
            time.sleep(TICK)
            self._seconds_without_progress += TICK
            thread = self._working_thread
            if thread is not None and self._seconds_without_progress > hung_after:
                _exit_as_stuck(thread, hung_after)

    def _send_pulse(self, opened_blocks: int = 0) -> None:
        with self._lock:
            self._guarded_blocks += opened_blocks
            if self._watcher and self._watcher.stdin:
                # A watcher that has ended or fallen behind must not stop the work. Each pulse replaces the last.
                with suppress(OSError):
                    os.write(self._watcher.stdin.fileno(), ARMED if self._guarded_blocks else AT_EASE)


def _exit_as_stuck(thread: int, seconds: float) -> None:
    """Python cannot interrupt a thread that is stuck in native code, so the whole process has to go."""
    frame = sys._current_frames().get(thread)
    place = "".join(traceback.format_stack(frame, limit=5))
    logger.error(
        "This process ends, as its job has made no progress for %g s. If the machine is only slow, raise "
        "GEOSHOT_HUNG_AFTER. The job was at: %s",
        seconds,
        " ".join(place.split()),
    )
    os._exit(1)


watchdog = Watchdog()
