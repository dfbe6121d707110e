"""`geoshot worker`, with one addition: after SIGUSR1 its next training never returns, while its heartbeat goes on."""

import signal
import threading

from geoshot.app.cli.main import main
from geoshot.training.stage2.enrolment import Enroller

enrol = Enroller.enrol
must_hang = threading.Event()


def enrol_or_hang(*arguments, **options):
    if must_hang.is_set():
        print("The job hangs", flush=True)
        threading.Event().wait()
    return enrol(*arguments, **options)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: must_hang.set())
    Enroller.enrol = enrol_or_hang
    main()
