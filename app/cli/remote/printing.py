"""What the commands for a running server print. Results go to standard output, and the rest to standard error."""

import sys
from typing import TYPE_CHECKING

from geoshot.app.process.terminal import as_text, progress_display

if TYPE_CHECKING:
    from geoshot.app.client import Client
    from geoshot.app.client.answers import Job

UNKNOWN = "(unknown)"


def say(*cells: str) -> None:
    """A nightly job's log may be in an encoding that lacks a name's letters, which is no reason to fail."""
    line = "\t".join(map(as_text, cells))
    encoding = sys.stdout.encoding
    print(line.encode(encoding, errors="backslashreplace").decode(encoding), flush=True)


def follow(client: "Client", job: "Job", wait: bool) -> None:
    if not wait:
        return say(f"Job {job.id} is {job.status}")
    with progress_display() as progress:
        job = client.wait(job, progress)
    if job.version is None:
        return say(job.note or "The job had nothing to do.")
    state = "is live" if client.version(job.version).active else "is made, but not live"
    say(f"Version {job.version} {state}. {job.note or ''}".strip())
