"""Child processes that never outlive their parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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
    """Standard input is a pipe from the parent, which closes however the parent ends."""

    def watch() -> None:
        while True:
            with suppress(BlockingIOError):
                if not os.read(sys.stdin.fileno(), 1):
                    os._exit(0)
            time.sleep(0.1)

    # On Windows, a read that blocks would also block each library that looks at standard input as it is imported.
    os.set_blocking(sys.stdin.fileno(), False)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent drains first.
    threading.Thread(target=watch, daemon=True).start()
