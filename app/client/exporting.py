"""Saves a project's export."""

import tempfile
from pathlib import Path, PurePosixPath

from geoshot.app.client.answers import Exported
from geoshot.app.client.connection import Connection
from geoshot.app.client.importing import Progress
from geoshot.model.catalogue.filenames import BOXED_PHOTOS, MANIFEST, TEST_PHOTOS
from geoshot.model.catalogue.manifest import read_manifest
from geoshot.model.catalogue.sources import ZipSource
from geoshot.model.files import write_atomically

# In a zip that is written as a stream, each member ends with these bytes.
_END_OF_MEMBER = b"PK\x07\x08"


def save_export(connection: Connection, route: str, path: Path, progress: Progress) -> Exported:
    """`path` is replaced only by a complete zip."""
    with tempfile.TemporaryFile(dir=path.parent) as file:
        with connection.stream("GET", route) as response:
            total = int(response.headers["x-shot-count"]) + int(response.headers["x-test-count"])
            done = 0
            for piece in response.iter_bytes():
                file.write(piece)
                done += piece.count(_END_OF_MEMBER)
                progress("Downloading", min(done, total), total)
        source = ZipSource(file, subject="The download")
        manifest = read_manifest(source, PurePosixPath(MANIFEST))
        file.seek(0)
        write_atomically(path, file)
    are_tests = [photo.parts[0] == TEST_PHOTOS for photo in source.photos if photo.parts[0] != BOXED_PHOTOS]
    are_tests += [box.is_test_photo for box in manifest.boxes]
    return Exported(are_tests.count(False), are_tests.count(True), list(manifest.left_out.values()))
