"""The invariants, how they fared, and what the clients were told."""

import math
import statistics
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

SHOTS = "Acknowledged shots survive"
TRACES = "Refused changes leave no trace"
JOBS = "Jobs end, in order"
TAKEOVER = "Takeover within 30 s"
HANGS = "A hung worker is ended"
VERSIONS = "No half-written or stale version"
PREDICT = "A live replica predicts"
SPREAD = "A class spreads within 1 s"
DAMAGE = "Damage costs only itself"
ERASURE = "Deleted means gone in a minute"
INVARIANTS = (SHOTS, TRACES, JOBS, TAKEOVER, HANGS, VERSIONS, PREDICT, SPREAD, DAMAGE, ERASURE)

NEVER = math.inf


class Tally:
    """Which things each invariant was checked on and which broke it, and whatever else was counted or timed."""

    def __init__(self):
        self.checked = defaultdict(set)
        self.broken = defaultdict(dict)
        self.faults = Counter()
        self.counts = Counter()
        self.seconds = defaultdict(list)

    def check(self, invariant, thing, holds, why):
        self.checked[invariant].add(thing)
        if not holds and thing not in self.broken[invariant]:
            self.broken[invariant][thing] = why
            print(f"{time.strftime('%X')} BROKEN: {invariant}: {why}", flush=True)

    def result(self):
        """In a form that JSON can hold."""
        return {
            "checked": {name: len(self.checked[name]) for name in INVARIANTS},
            "broken": {name: list(self.broken[name].values()) for name in INVARIANTS},
            "faults": dict(self.faults),
            "counts": dict(self.counts),
            "seconds": dict(self.seconds),
        }


def report(results):
    """The sum of the results of several rounds, as text."""
    lines = [f"{'Invariant':34}{'Checked':>9}{'Broken':>8}"]
    for name in INVARIANTS:
        checked = sum(result["checked"][name] for result in results)
        broken = [why for result in results for why in result["broken"][name]]
        lines.append(f"{name:34}{checked:9,}{len(broken):8,}")
        lines += [f"    {why}" for why in broken[:5]]

    faults = sum((Counter(result["faults"]) for result in results), Counter())
    counts = sum((Counter(result["counts"]) for result in results), Counter())
    for table in (faults | Counter({"all faults": faults.total()}), counts):
        lines += ["", *(f"{name.replace('_', ' '):43}{count:8,}" for name, count in sorted(table.items()))]

    lines.append("")
    for name in sorted({name for result in results for name in result["seconds"]}):
        times = [seconds for result in results for seconds in result["seconds"].get(name, [])]
        lines.append(f"{name}: median {statistics.median(times):.3f} s, longest {max(times):.3f} s, of {len(times):,}")
    return "\n".join(lines)


@dataclass(eq=False)
class Shot:
    """Times are of the wall clock, and NEVER until it has happened. A post with no clear answer sets none."""

    filename: str
    data: bytes
    class_names: set[str]
    id: str | None = None
    acknowledged: float = NEVER
    refused: float = NEVER
    deletion_sent: float = NEVER
    deleted: float = NEVER
    was_damaged: bool = False
    is_damaged: bool = False

    @property
    def must_be_stored(self):
        return self.id is not None and self.deletion_sent == NEVER


@dataclass(eq=False)
class Class:
    """It has several possible `names` after a rename with no clear answer."""

    names: set[str]
    colour: str
    shots: list[Shot] = field(default_factory=list)
    former_names: set[str] = field(default_factory=set)
    deleted: float = NEVER


class Repeater:
    """While it is entered, a thread takes a `step` every `pause` seconds. Leaving it raises what a step raised."""

    pause = 0.1

    def __init__(self):
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self._stopping = threading.Event()
        self._error = None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self.raise_if_failed()

    def raise_if_failed(self):
        if self._error:
            raise self._error

    def _repeat(self):
        try:
            while not self._stopping.wait(self.pause):
                self.step()
        except BaseException as error:
            self._error = error
