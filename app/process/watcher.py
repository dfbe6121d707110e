"""The child process that kills its parent when that has frozen. See `watchdog.py`."""

import logging
import os
import sys
import time
from contextlib import suppress

import psutil

logger = logging.getLogger("geoshot.app.process.watcher")

TICK = 0.25
# Each pulse is one byte, which says whether the parent is to be killed if no other follows.
ARMED = b"1"
AT_EASE = b"0"


def _wait_for_freeze(parent: psutil.Process, frozen_after: float, hung_after: float) -> bool:
    """True once the parent has frozen, and false once it has ended.

    A long call into native code can stop the pulse too. So a parent that still uses the CPU gets the longer limit.
    """
    armed = False
    seconds_silent = 0.0
    seconds_idle = 0.0
    cpu_time = parent.cpu_times()
    while not (armed and (seconds_idle > frozen_after or seconds_silent > max(frozen_after, hung_after))):
        time.sleep(TICK)
        try:
            pulses = os.read(sys.stdin.fileno(), 2**16)
        except BlockingIOError:
            earlier_cpu_time = cpu_time
            cpu_time = parent.cpu_times()
            seconds_idle = seconds_idle + TICK if cpu_time == earlier_cpu_time else 0.0
            seconds_silent += TICK
            continue
        if not pulses:
            return False
        armed = pulses.endswith(ARMED)
        seconds_silent = seconds_idle = 0.0
    return True


def _watch(pid: int, frozen_after: float, hung_after: float, log_format: str) -> None:
    parent = psutil.Process(pid)
    os.set_blocking(sys.stdin.fileno(), False)
    if _wait_for_freeze(parent, frozen_after, hung_after):
        from geoshot.app.process.logs import set_up_logging  # Only now, to keep this process small.

        # Before the kill, since a container ends with its main process.
        set_up_logging(log_format)
        logger.error("Process %d is killed, as it has frozen while others may be waiting for it", pid)
        parent.kill()


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        _watch(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
