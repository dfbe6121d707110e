"""Remembers the digests of a catalogue's files between imports, so that only files which have changed are read."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

from geoshot.model.catalogue.listing import sha256_of
from geoshot.model.catalogue.sources import Source
from geoshot.model.files import write_atomically

# File systems keep times in steps of up to two seconds. A file that changes twice within one step keeps its stamp.
_SETTLED_AFTER = 2


class DigestCache:
    """It only saves time, so one that cannot be read or written does no harm."""

    def __init__(self, source: Source, root: Path) -> None:
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.path = cache_home / "geoshot" / "imports" / f"{sha256_of(os.fsencode(root.resolve()))[:32]}.json"
        self._source = source
        self._earlier: dict[str, str] = {}
        self._used: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self._earlier = json.loads(self.path.read_bytes())

    def digest_of(self, path: PurePosixPath) -> str:
        stamp = self._source.stamp(path)
        key = f"{path}|{stamp.text}"
        has_settled = abs(time.time() - stamp.changed_at) > _SETTLED_AFTER
        digest = self._earlier.get(key) or sha256_of(self._source.read(path))
        if has_settled:
            self._used[key] = digest
        return digest

    def save(self) -> None:
        if self._used != self._earlier:
            with suppress(OSError):
                write_atomically(self.path, json.dumps(self._used).encode(), mode=0o600)
