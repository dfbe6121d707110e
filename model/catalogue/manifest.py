"""An export: folders with names that are safe on any system, and a manifest that has the real ones."""

from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ValidationError

from geoshot.model.catalogue.contents import Catalogue, Entry
from geoshot.model.catalogue.filenames import MANIFEST, NEGATIVES, TEST_PHOTOS
from geoshot.model.catalogue.sources import Source
from geoshot.model.catalogue.tables import read_text
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name, name_key


class Manifest(BaseModel):
    """`classes` and `metadata` are by folder, and `test_labels` by the folder within that of the test photos.

    `filenames` has the real name of each file that had to be renamed, and `left_out` the damaged photos, by id.
    """

    format: int = 1
    classes: dict[str, str | None]
    metadata: dict[str, dict[str, Any]] = {}
    test_labels: dict[str, str | None] = {}
    filenames: dict[str, str] = {}
    left_out: dict[str, str] = {}


def find_manifest(source: Source) -> PurePosixPath | None:
    """The outermost, if there are several."""
    found = [path for path in source.files if path.name == MANIFEST]
    return min(found, key=lambda path: len(path.parts), default=None)


def read_manifest(source: Source, path: PurePosixPath) -> Manifest:
    try:
        manifest = Manifest.model_validate_json(read_text(source, path, "utf-8"))
    except (ValidationError, InputError):
        raise InputError(f"{MANIFEST} is damaged. Remove it to name the classes after their folders.") from None
    if manifest.format > 1:
        raise InputError(f"{MANIFEST} has format {manifest.format}, which needs a newer geoshot.")
    return manifest


def sort_export(source: Source, manifest_path: PurePosixPath) -> Catalogue:
    """Folders and photos may have been added since the export was made."""
    manifest = read_manifest(source, manifest_path)
    root = manifest_path.parent
    catalogue = Catalogue("manifest")
    for damaged in manifest.left_out.values():
        catalogue.notes.append(f"{damaged} was damaged when the export was made, and is not in it")
    for folder, name in manifest.classes.items():
        if name is not None:
            listed = catalogue.add_class(name)
            listed.metadata = manifest.metadata.get(folder, {})
            listed.keep_empty = True

    # A file manager may have changed the letter case or the Unicode form of the paths.
    class_names = _by_key(manifest.classes | {NEGATIVES: None})
    test_labels = _by_key(manifest.test_labels | {NEGATIVES: None})
    filenames = _by_key(manifest.filenames)
    for path in source.photos:
        parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
        is_test_photo = parts[:1] == (TEST_PHOTOS,)
        folders = parts[1:-1] if is_test_photo else parts[:-1]
        try:
            if not folders:
                raise InputError("It is in no class folder.")
            label = (test_labels if is_test_photo else class_names).get(name_key(folders[0]), folders[0])
            if label is not None:
                label = clean_name(label) if is_test_photo else catalogue.add_class(label).name
        except InputError as error:
            catalogue.skip(path, str(error))
            continue
        original_name = filenames.get(name_key("/".join(parts)))
        catalogue.entries.append(Entry(path, label, "test" if is_test_photo else None, is_test_photo, original_name))
    return catalogue


def _by_key[Value](by_path: dict[str, Value]) -> dict[str, Value]:
    return {name_key(path): value for path, value in by_path.items()}
