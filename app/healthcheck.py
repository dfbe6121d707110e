"""The image's health checks, which exit with 1 unless this container's process is well.

`python -m geoshot.app.healthcheck` checks a server, and `python -m geoshot.app.healthcheck worker` a worker. They read
their variables directly, since importing the settings would cost most of a second at every check.
"""

import os
import sys
import time
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

_LONGEST_SILENCE = 30


def _check_server() -> None:
    # Kubernetes sets this variable to tcp://... for a service named geoshot. The server then takes the default.
    port = os.environ.get("GEOSHOT_PORT", "")
    connection = HTTPConnection("127.0.0.1", int(port) if port.isdecimal() else 8000, timeout=8)
    try:
        connection.request("GET", "/health/ready")
        status = connection.getresponse().status
    except OSError as error:
        sys.exit(f"The server does not answer: {error}")
    if status != HTTPStatus.OK:
        sys.exit(f"The server is not ready: it answers {status}.")


def _check_worker() -> None:
    """A worker has no port. Once it is ready for jobs, it touches a file every few seconds."""
    if not os.environ.get("GEOSHOT_HEALTH_FILE"):
        sys.exit("Set GEOSHOT_HEALTH_FILE, for the worker and for this check.")
    try:
        silence = time.time() - Path(os.environ["GEOSHOT_HEALTH_FILE"]).stat().st_mtime
    except FileNotFoundError:
        sys.exit("The worker is not ready yet.")
    if silence > _LONGEST_SILENCE:
        sys.exit(f"The worker has shown no sign of life for {silence:.0f} s.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            _check_server()
        case ["worker"]:
            _check_worker()
        case _:
            sys.exit(__doc__)
