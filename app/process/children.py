"""Child processes that never outlive their parent."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from geoshot.app.settings import Settings

_running: set[subprocess.Popen[bytes]] = set()


@contextmanager
def child(
    settings: Settings, module: str, *arguments: str, stdout: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a module of ours, which must call `exit_with_parent`. It is killed at the end if it still runs."""
    command = [sys.executable, "-P", "-m", module, *arguments]
    with subprocess.Popen(command, env=settings.environment(), stdin=subprocess.PIPE, stdout=stdout) as process:
        _running.add(process)
        try:
            yield process
        finally:
            process.kill()
            _running.discard(process)


def kill_all() -> None:
    for process in list(_running):
        process.kill()
        process.wait()


def exit_with_parent() -> None:
    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)  # The pipe closes however the parent ends.
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent drains first.
    threading.Thread(target=watch, daemon=True).start()
