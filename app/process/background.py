"""Chores that repeat on a thread, and outlive their own failures."""

import logging
import threading
import time
from collections.abc import Callable

logger = logging.getLogger(__name__)


def logged(task: Callable[[], object]) -> bool:
    try:
        task()
    except Exception as error:
        logger.warning("%s: %s", type(error).__name__, error)
        return False
    return True


def repeat(task: Callable[[], object], seconds: float) -> None:
    def loop() -> None:
        while True:
            time.sleep(seconds if logged(task) else max(seconds, 1))

    threading.Thread(target=loop, daemon=True).start()
