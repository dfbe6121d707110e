"""Chores that repeat on a thread, and outlive their own failures."""

import logging
import threading
import time
from collections.abc import Callable

logger = logging.getLogger(__name__)


def logged(task: Callable[[], object]) -> bool:
    """Runs the task, and says whether it succeeded. A failure is logged instead of raised."""
    try:
        task()
    except Exception as error:
        logger.warning("%s: %s", type(error).__name__, error)
        return False
    return True


def repeat(task: Callable[[], object], seconds: float) -> None:
    """Runs the task for as long as the process lives, with a pause of `seconds` after each run."""

    def loop() -> None:
        while True:
            succeeded = logged(task)
            # A quick chore that keeps failing would flood the log.
            time.sleep(seconds if succeeded else max(seconds, 1))

    threading.Thread(target=loop, daemon=True).start()
