"""The watchdog on small scripts. tests/deployment/test_hangs.py tries it on the server and the worker."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from stack import eventually

pytestmark = pytest.mark.slow

PRELUDE = """
import os, signal, sys, threading, time
from geoshot.app.process.watchdog import watchdog
watchdog.start(frozen_after=1, hung_after={hung_after}, log_format="json")
freeze = lambda: os.kill(os.getpid(), signal.SIGSTOP)
"""


@contextmanager
def watched(script, hung_after=60):
    command = [sys.executable, "-c", PRELUDE.format(hung_after=hung_after) + script]
    with psutil.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def test_a_process_that_freezes_in_a_guarded_block_is_killed_and_the_log_says_why():
    with watched("with watchdog.kill_if_frozen(): freeze()") as process:
        assert process.wait(60) == -signal.SIGKILL
        assert "frozen" in json.loads(process.stderr.read())["message"]


def test_a_process_that_holds_nothing_may_stay_frozen_and_its_watcher_ends_with_it():
    with watched("with watchdog.kill_if_frozen(): pass\nfreeze()") as process:
        eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        time.sleep(2.5)
        process.resume()
        assert process.wait(60) == 0
        assert process.stderr.read() == ""  # This returns only once the watcher has closed it too.


@pytest.mark.parametrize(("hung_after", "status"), [(60, 0), (1, -signal.SIGKILL)])
def test_native_code_that_stops_the_pulse_but_uses_the_cpu_gets_the_longer_limit(hung_after, status):
    # With so long an interval, no other thread gets a turn, as during a native call that keeps the interpreter's lock.
    script = f"""
sys.setswitchinterval(1000)
with watchdog.kill_if_frozen():
    end = time.monotonic() + {60 if status else 2}
    while time.monotonic() < end: pass
"""
    with watched(script, hung_after) as process:
        assert process.wait(90) == status


def test_work_ends_the_process_only_once_it_stops_showing_progress():
    script = """
def deadlock(): threading.Event().wait()
with watchdog.kill_if_stuck():
    for _ in range(15):
        time.sleep(0.1)
        watchdog.show_progress()
    print("progressed", file=sys.stderr)
    deadlock()
"""
    with watched(script, hung_after=1) as process:
        assert process.wait(60) == 1
        progressed, why = process.stderr.read().splitlines()
    assert progressed == "progressed"
    assert "GEOSHOT_HUNG_AFTER" in why
    assert "in deadlock" in why


def test_a_machine_that_sleeps_is_no_hang():
    with watched("with watchdog.kill_if_frozen(), watchdog.kill_if_stuck(): freeze()", hung_after=2) as process:
        [watcher] = eventually(lambda: process.status() == psutil.STATUS_STOPPED and process.children())
        eventually(lambda: "geoshot.app.process.watcher" in watcher.cmdline() and watcher.status() == "sleeping")
        watcher.suspend()
        time.sleep(2.5)
        watcher.resume()
        process.resume()
        assert process.wait(60) == 0
