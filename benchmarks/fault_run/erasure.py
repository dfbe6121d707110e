"""Searches the data folders, the file store and the database's rows for what was deleted."""

import hashlib
import re
import time
from contextlib import suppress

from obstore.exceptions import BaseError as StorageError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from fault_run.record import ERASURE, NEVER, Repeater
from geoshot.app.store.tables import Table
from stack import happens

_PROMISED_SECONDS = 60
_WORDS = re.compile(rb"[\w.-]{12,}")
_LARGEST_PHOTO = 10_000


class ErasureAuditor(Repeater):
    """Only the seconds in which every part is up count towards the minute.

    PostgreSQL's own files are left out: they keep deleted rows until it reuses their space.
    """

    pause = 15

    def __init__(self, cluster, tally, editors):
        super().__init__()
        self._cluster = cluster
        self._store = cluster.store
        self._tally = tally
        self._editors = editors

    def step(self):
        traces = self._traces_of_deletions(before=self._cluster.calm_ago(_PROMISED_SECONDS))
        unchecked = {thing: words for thing, words in traces.items() if thing not in self._tally.checked[ERASURE]}
        if unchecked:
            with suppress(OperationalError, StorageError):
                self._note(unchecked, self._find(unchecked))

    def finish(self, predicted_photos):
        """Once the clients have stopped. The last project is deleted whole, with all that it ever held."""
        last = self._editors[-1]
        self._cluster.replicas[0].http.delete(f"/projects/{last.project}").raise_for_status()
        started = time.monotonic()
        traces = self._traces_of_deletions(before=NEVER)
        traces[last.project] = [last.project]
        traces |= {shot.filename: _traces_of(shot) for shot in last.shots if shot.id}
        digests = [hashlib.sha256(photo).hexdigest() for photo in predicted_photos]
        traces["the review queue"] = digests
        happens(lambda: not self._find(traces), _PROMISED_SECONDS, pause=1)
        self._tally.seconds["erasure of a project"].append(time.monotonic() - started)
        self._note(traces, self._find(traces))

    def _traces_of_deletions(self, before):
        """For each deleted thing, the words that would give it away."""
        traces = {}
        for editor in self._editors:
            traces |= {shot.filename: _traces_of(shot) for shot in editor.shots if shot.deleted < before}
            for deleted in editor.deleted_classes:
                if deleted.deleted < before:
                    traces[min(deleted.names)] = [*deleted.names, *deleted.former_names]
        return traces

    def _note(self, traces, found):
        for thing in traces:
            self._tally.check(ERASURE, thing, thing not in found, f"{thing} has left {found.get(thing)}")

    def _find(self, traces):
        """What is left of each thing, and where."""
        places = dict(self._places())
        everything = " ".join(places.values())
        found = {}
        for thing, words in traces.items():
            for word in words:
                if word in everything:
                    found[thing] = f"{word} in {next(place for place, text in places.items() if word in text)}"
        return found

    def _places(self):
        """The name of each table and file, with the text in it."""
        with self._store.database.read() as session:
            for table in Table.metadata.sorted_tables:
                yield f"the table {table.name}", str(session.execute(select(table)).all())
        for key, _ in self._store.files.listing(""):
            with suppress(FileNotFoundError):
                # A shot's file is known by its key, and there are many.
                yield key, _text_of(key, b"" if key.startswith("shots/") else self._store.files.get(key))
        for data_dir in self._cluster.data_folders():
            for folder, _, names in data_dir.walk():
                for path in (folder / name for name in names):
                    with suppress(FileNotFoundError):
                        yield str(path), _text_of(str(path), path.read_bytes())


def _traces_of(shot):
    """Its id gives away its embeddings in a version. Its digest gives away its caches and any copy of the photo."""
    return [shot.filename, hashlib.sha256(shot.data).hexdigest(), *filter(None, [shot.id])]


def _text_of(name, content):
    digest = hashlib.sha256(content).hexdigest() if len(content) < _LARGEST_PHOTO else ""
    return f"{name} {digest} {b' '.join(_WORDS.findall(content)).decode()}"
