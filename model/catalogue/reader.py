"""The one reader of catalogues. Imports, the command line, training and evaluation all go through it.

The classes come from an export's manifest, from a table, from folders or from the files' names. Where two of these
make sense, it refuses rather than guesses.
"""

from collections import defaultdict
from pathlib import PurePosixPath

from geoshot.model.catalogue import labels, layouts
from geoshot.model.catalogue.contents import Catalogue, ReadOptions
from geoshot.model.catalogue.filenames import (
    BOXED_PHOTOS,
    NEGATIVES,
    OUR_FOLDERS,
    TEST_PHOTOS,
    is_workbook,
    names_storage,
)
from geoshot.model.catalogue.labels import Metadata, PhotoTable
from geoshot.model.catalogue.layouts import Place
from geoshot.model.catalogue.manifest import find_manifest, sort_export
from geoshot.model.catalogue.matching import PhotoFinder
from geoshot.model.catalogue.sources import Source
from geoshot.model.catalogue.tables import read_text, tables_in
from geoshot.model.catalogue.text import decode_text
from geoshot.model.errors import InputError
from geoshot.model.names import name_key

_NOTES_IN_A_REFUSAL = 3


def read_catalogue(source: Source, options: ReadOptions | None = None) -> Catalogue:
    options = options or ReadOptions()
    decode_text(b"    ", options.encoding, "Text")  # A mistyped encoding is refused even where nothing needs it.
    if options.class_column is not None and options.class_from not in (None, "table"):
        raise InputError("`class_column` is for classes that come from a table, and `class_from` says otherwise.")
    manifest = find_manifest(source)
    if manifest and options.class_from in (None, "top") and options.class_column is None:
        catalogue = sort_export(source, manifest)
    else:
        catalogue = _sort_photos(source, options)
    catalogue.notes[:0] = source.notes
    for path in source.files:
        if path.suffix.lower() == ".zip":
            catalogue.skip(path, "A zip within a catalogue is not opened.")
    if not catalogue.entries and not any(listed.keep_empty for listed in catalogue.classes.values()):
        raise nothing_to_import(catalogue.notes)
    return catalogue


def nothing_to_import(notes: list[str]) -> InputError:
    return InputError(" ".join(["The catalogue has no readable image that has a class.", *notes[:_NOTES_IN_A_REFUSAL]]))


def _sort_photos(source: Source, options: ReadOptions) -> Catalogue:
    photos = sorted(path for path in source.photos if OUR_FOLDERS.isdisjoint(path.parts))
    places = layouts.locate(photos, source.name)
    texts = {path: read_text(source, path, options.encoding) for path in tables_in(source)}
    photo_tables = _photo_tables(texts, places, options)
    label_tables = _label_tables(photo_tables, places, options)
    metadata = Metadata()
    if label_tables:
        catalogue = labels.sort_by_tables(label_tables, photos, options, metadata)
    else:
        layout = "top" if options.class_from in (None, "table") else options.class_from
        catalogue = layouts.sort_into_classes(places, layout)

    unused = [f"{path} was not read. Save it as CSV to use it." for path in source.files if is_workbook(path)]
    for path in sorted(texts.keys() - {photo_table.table.path for photo_table in label_tables}):
        if path in photo_tables:
            labels.describe_by_photo(photo_tables[path], catalogue, metadata)
        elif not labels.describe_by_class(path, texts[path], catalogue, metadata):
            unused.append(f"{path} was not used. It has no column that names the photos or their classes.")
    metadata.put_into(catalogue)
    catalogue.notes += unused

    if places and options.class_from is None and options.class_column is None:
        if label_tables:
            _refuse_rival_folders(catalogue, places, label_tables)
        elif doubt := layouts.doubt_about_top(places, has_unused_table=bool(unused)):
            raise InputError(" ".join([*unused[:_NOTES_IN_A_REFUSAL], doubt]))

    for path in source.photos:
        if TEST_PHOTOS in path.parts or BOXED_PHOTOS in path.parts:
            catalogue.skip(path, "The test photos and boxes of an export are read only with its manifest.")
        elif NEGATIVES in path.parts:
            catalogue.add_photo(path, None)
    return catalogue


def _photo_tables(
    texts: dict[PurePosixPath, str], places: list[Place], options: ReadOptions
) -> dict[PurePosixPath, PhotoTable]:
    if not texts:
        return {}
    photos = [place.path for place in places]
    by_name = PhotoFinder(photos)
    by_bare_name = PhotoFinder(photos, endings=False)
    tables = {}
    for path, text in texts.items():
        if table := PhotoTable.parse(path, text, by_name, False, options.class_column):
            tables[path] = table

    # The numbers in a price list could pass for the bare names of photos such as cat/1.jpg.
    class_keys = {name_key(folder) for place in places for folder in place.folders if not names_storage(folder)}
    if options.class_from in (None, "table"):
        class_keys.update(name_key(name) for table in tables.values() for name in table.class_names())
    for path in sorted(texts.keys() - tables.keys()):
        if labels.table_of_classes(path, texts[path], lambda cell: name_key(cell) in class_keys):
            continue
        if table := PhotoTable.parse(path, texts[path], by_bare_name, True, options.class_column):
            tables[path] = table
    return tables


def _label_tables(
    photo_tables: dict[PurePosixPath, PhotoTable], places: list[Place], options: ReadOptions
) -> list[PhotoTable]:
    """The tables that the classes come from. With none, they come from the folders or the files' names."""
    if options.class_from not in (None, "table"):
        return []
    with_classes = [photo_table for photo_table in photo_tables.values() if photo_table.class_columns]
    table_was_asked_for = options.class_from == "table" or options.class_column is not None
    if with_classes:
        return with_classes
    if photo_tables and (table_was_asked_for or not _have_class_folders(places)):
        table = next(iter(photo_tables.values())).table
        headings = ", ".join(repr(heading) for heading in table.headings if heading) or "it has no header"
        raise InputError(
            f"It is not clear which column of {table.path} has the classes ({headings}). Set `class_column` to its "
            "heading, or `class_from` to where else the classes come from."
        )
    if table_was_asked_for:
        raise InputError("`class_from` or `class_column` asks for a table, but no .csv or .tsv file names the photos.")
    return []


def _have_class_folders(places: list[Place]) -> bool:
    folders = {place.folders[-1] for place in places if place.folders}
    return len(folders) > 1 and not all(map(names_storage, folders))


def _refuse_rival_folders(catalogue: Catalogue, places: list[Place], tables: list[PhotoTable]) -> None:
    """Refuses if the folders look like classes too, and would give another result than the table."""
    if not _have_class_folders(places):
        return
    in_folders = [place for place in places if place.folders]
    by_table = {(entry.path, name_key(entry.label or "")) for entry in catalogue.entries}
    for level in (0, -1):
        if by_table == {(place.path, name_key(place.folders[level])) for place in in_folders}:
            return

    folder_of = {place.path: name_key(place.folders[-1]) for place in in_folders}
    classes_by_folder: dict[str | None, set[str]] = defaultdict(set)
    for path, class_key in by_table:
        classes_by_folder[folder_of.get(path)].add(class_key)
    each_folder_is_one_class = all(len(classes) == 1 for classes in classes_by_folder.values())
    a_folder_is_named_like_a_class = not catalogue.classes.keys().isdisjoint(folder_of.values())
    column_is_a_guess = any(table.class_columns and table.class_columns.is_guess for table in tables)
    if each_folder_is_one_class or a_folder_is_named_like_a_class or column_is_a_guess:
        raise InputError(
            f"The classes could come from {tables[0].table.path} or from the folders, and the two differ. "
            "Set `class_from` to `table`, or to `top` or `parent` for the folders."
        )
