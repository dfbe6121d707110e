"""A version's report on the test photos. Reports are made in the background, and kept as long as their snapshot."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

from geoshot.app.serving.quality.error_cap import cap_for
from geoshot.app.serving.quality.measuring import Measurement, Verdicts, measure
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.store import Store

type Report = dict[str, Any]

_THRESHOLDS = [step / 40 for step in range(41)]
_NO_TESTS = (
    "There are no test photos, so nothing is known about accuracy. Add a few photos of each class that are not among "
    "its shots, and some of things that should get no name: `geoshot import --as tests`, or POST /tests."
)
_NONE_UNKNOWN = "No test photo shows something that should get no name, so such mistakes go uncounted. Add some."


class Reports:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pool = ThreadPoolExecutor(4, "report")
        self._lock = threading.Lock()
        self._made: WeakKeyDictionary[Snapshot, Future[Report]] = WeakKeyDictionary()
        self._of_live: dict[str, Future[Report]] = {}

    def of(self, snapshot: Snapshot) -> Future[Report]:
        """Starts making it, unless that is done or under way. A failure is not kept."""
        with self._lock:
            future = self._made.get(snapshot)
            if future is None or (future.done() and future.exception()):
                future = self._pool.submit(make_report, self._store, snapshot)
                self._made[snapshot] = future
            return future

    def keep_up(self, live: Iterable[Snapshot]) -> None:
        """Report on the live snapshots unasked, so that their figures are ready. Each project has one under way."""
        following = {}
        for snapshot in live:
            if snapshot.contents.tests:
                last = self._of_live.get(snapshot.project.id)
                following[snapshot.project.id] = last if last and not last.done() else self.of(snapshot)
        self._of_live = following


def make_report(store: Store, snapshot: Snapshot) -> Report:
    measured = measure(store, snapshot)
    verdicts = measured.verdicts(snapshot.threshold)
    named = int((verdicts.wrong | (verdicts.right & measured.known)).sum())
    thresholds = sorted({*_THRESHOLDS, snapshot.threshold}) if measured.photos else []
    readable = {photo.id for photo in measured.photos}
    report: Report = {
        "version": snapshot.version.number,
        "photos": len(measured.photos),
        **verdicts.counts(),
        "named": named,
        "error_rate": int(verdicts.wrong.sum()) / named if named else None,
        "threshold": snapshot.threshold,
        "max_error": snapshot.project.max_error,
        "classes": _by_class(measured, verdicts),
        "confusions": _confusions(measured, verdicts),
        "thresholds": [{"threshold": value, **measured.verdicts(value).counts()} for value in thresholds],
        "also_shots": [measured.photos[row].id for row in measured.also_shots.nonzero()[0]],
        "damaged": [photo.id for photo in snapshot.contents.tests if photo.id not in readable],
    }
    why_not = _why_not_promised(snapshot, measured)
    report["promised"] = None if snapshot.project.max_error is None else why_not is None
    report["notes"] = _notes(report, measured) + ([why_not] if why_not else [])
    return report


def _by_class(measured: Measurement, verdicts: Verdicts) -> list[dict[str, Any]]:
    """The worst first. Photos with no label are under the label None."""
    rows_by_key = defaultdict(list)
    for row, photo in enumerate(measured.photos):
        rows_by_key[photo.key].append(row)
    classes: list[dict[str, Any]] = [
        {
            "label": measured.photos[rows[0]].label,
            "known": bool(measured.known[rows[0]]),
            "photos": len(rows),
            **verdicts.counts(rows),
            "missed_tests": [measured.photos[row].id for row in rows if verdicts.missed[row]],
        }
        for _, rows in sorted(rows_by_key.items())
    ]
    return sorted(classes, key=lambda entry: (-entry["wrong"], -entry["missed"]))


def _confusions(measured: Measurement, verdicts: Verdicts) -> list[dict[str, Any]]:
    """The most frequent first."""
    confusions: dict[tuple[str, str | None], dict[str, Any]] = {}
    for row in verdicts.wrong.nonzero()[0]:
        photo = measured.photos[row]
        guess = measured.guesses[row]
        confusion = confusions.setdefault((photo.key, guess), {"label": photo.label, "taken_for": guess, "tests": []})
        confusion["tests"].append(photo.id)
    return sorted(confusions.values(), key=lambda confusion: -len(confusion["tests"]))


def _why_not_promised(snapshot: Snapshot, measured: Measurement) -> str | None:
    project = snapshot.project
    if project.max_error is None:
        return None
    if project.threshold is not None:
        return "The project's `threshold` wins over its `max_error`. Set that to null to have the error rate capped."
    return cap_for(measured, project.max_error, snapshot.derived_threshold).why_not


def _notes(report: Report, measured: Measurement) -> list[str]:
    notes = []
    if not measured.photos:
        notes.append(_NO_TESTS)
    elif measured.known.all():
        notes.append(_NONE_UNKNOWN)
    if count := len(report["also_shots"]):
        notes.append(f"Test photos that are also shots, and so flatter these figures: {count}.")
    if count := len(report["damaged"]):
        notes.append(f"Test photos that are left out because their files are damaged: {count}. Post them again.")
    return notes
