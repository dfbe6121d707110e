"""An export: folders with names that are safe on any system, and a manifest that has the real ones."""

from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ValidationError

from geoshot.model.box import Box
from geoshot.model.catalogue.boxes import checked_box
from geoshot.model.catalogue.contents import Catalogue, Entry, Split
from geoshot.model.catalogue.filenames import BOXED_PHOTOS, MANIFEST, NEGATIVES, TEST_PHOTOS
from geoshot.model.catalogue.sources import Source
from geoshot.model.catalogue.tables import read_text
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name, name_key


class ExportedBox(BaseModel):
    """A shot or a test photo that is a box in the file at `path`."""

    path: str
    box: Box
    label: str | None
    filename: str
    is_test_photo: bool


class Manifest(BaseModel):
    """`classes` and `metadata` are by folder, and `test_labels` by the folder within that of the test photos.

    `filenames` has the real name of each file that had to be renamed, and `left_out` the damaged photos, by id.
    """

    format: int = 1
    classes: dict[str, str | None]
    metadata: dict[str, dict[str, Any]] = {}
    test_labels: dict[str, str | None] = {}
    filenames: dict[str, str] = {}
    boxes: list[ExportedBox] = []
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
    boxed_photos = {}
    for path in source.photos:
        parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
        if parts[:1] == (BOXED_PHOTOS,):
            boxed_photos[name_key("/".join(parts))] = path
            continue
        is_test_photo = parts[:1] == (TEST_PHOTOS,)
        folders = parts[1:-1] if is_test_photo else parts[:-1]
        try:
            if not folders:
                raise InputError("It is in no class folder.")
            name = (test_labels if is_test_photo else class_names).get(name_key(folders[0]), folders[0])
            label = _label(catalogue, name, is_test_photo)
        except InputError as error:
            catalogue.skip(path, str(error))
            continue
        original_name = filenames.get(name_key("/".join(parts)))
        catalogue.entries.append(Entry(path, label, "test" if is_test_photo else None, is_test_photo, original_name))
    _add_boxes(catalogue, manifest.boxes, boxed_photos)
    return catalogue


def _add_boxes(catalogue: Catalogue, boxes: list[ExportedBox], photos: dict[str, PurePosixPath]) -> None:
    """`photos` are by the keys of their paths in the manifest."""
    for listed in boxes:
        path = photos.get(name_key(listed.path))
        if path is None:
            catalogue.notes.append(f"{MANIFEST} has a box in {listed.path}, but there is no such photo.")
            continue
        label = _label(catalogue, listed.label, listed.is_test_photo)
        split: Split | None = "test" if listed.is_test_photo else None
        box = checked_box(listed.box, MANIFEST)
        catalogue.entries.append(Entry(path, label, split, listed.is_test_photo, listed.filename, box))
    for key in sorted(photos.keys() - {name_key(listed.path) for listed in boxes}):
        catalogue.skip(photos[key], f"{MANIFEST} has no box in it.")


def _label(catalogue: Catalogue, name: str | None, is_test_photo: bool) -> str | None:
    """A test photo makes no class."""
    if name is None:
        return None
    return clean_name(name) if is_test_photo else catalogue.add_class(name).name


def _by_key[Value](by_path: dict[str, Value]) -> dict[str, Value]:
    return {name_key(path): value for path, value in by_path.items()}
