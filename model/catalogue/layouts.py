"""Takes each photo's class from its folders or from its file's name."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from geoshot.model.catalogue.contents import Catalogue, Split, differ_in_case
from geoshot.model.catalogue.filenames import names_a_collection, names_storage, split_named, without_photo_ending
from geoshot.model.names import name_key

Layout = Literal["top", "parent", "filename"]

# From this many on, files that all have different words for names are unlikely to show one and the same thing.
_MANY_NAMES = 5


@dataclass(frozen=True)
class Place:
    """Where a photo lies. `folders` are what is left after wrapping folders and after its split's folder.

    A stray photo is beside the folders of the splits, and in none of them.
    """

    path: PurePosixPath
    folders: tuple[str, ...]
    split: Split | None = None
    is_stray: bool = False

    def class_path(self, layout: Layout) -> tuple[str, ...]:
        """Ends with the name of its class, and is empty if the layout gives it none."""
        if self.is_stray:
            return ()
        if layout == "filename":
            return (*self.folders, without_photo_ending(self.path.name))
        return self.folders[:1] if layout == "top" else self.folders


def locate(photos: list[PurePosixPath], holder: str | None) -> list[Place]:
    """`holder` names the folder that was given, which is itself the class if it has nothing but photos."""
    if holder and all(len(path.parts) == 1 for path in photos):
        return [Place(path, (holder,)) for path in photos]
    places = [Place(path, path.parts[:-1]) for path in photos]
    while _has_wrapper(places):
        places = _one_level_down(places)
    if not _has_splits(places):
        return places
    places = [_within_split(place) for place in places]
    while _has_wrapper(places) and all(map(names_storage, _outer_folders(places))):
        places = _one_level_down(places)
    return places


def doubt_about_top(places: list[Place], has_unused_table: bool) -> str | None:
    """Why the outermost folders may not be the classes, and what the user can do. None if they plainly are."""
    return _doubt_from_inner_folders(places) or _doubt_from_too_few_folders(places, has_unused_table)


def sort_into_classes(places: list[Place], layout: Layout) -> Catalogue:
    _refuse_names_that_differ_in_case(places, layout)
    catalogue = Catalogue(layout)
    for place in places:
        class_path = place.class_path(layout)
        if class_path:
            catalogue.add_photo(place.path, class_path[-1], place.split)
        elif place.is_stray:
            catalogue.skip(place.path, "It is beside the folders train, val and test, and in none of them.")
        else:
            catalogue.skip(place.path, "It is in no class folder.")
    if layout != "top":
        catalogue.notes += _joined_classes(places, layout)
    return catalogue


def _outer_folders(places: list[Place]) -> set[str]:
    return {place.folders[0] for place in places if place.folders}


def _one_level_down(places: list[Place]) -> list[Place]:
    return [Place(place.path, place.folders[1:], place.split, place.is_stray) for place in places]


def _has_wrapper(places: list[Place]) -> bool:
    """A lone folder that holds folders. With photos of its own and just one sub-folder, it is a class instead."""
    outer = _outer_folders(places)
    if len(outer) != 1 or split_named(outer.pop()):
        return False
    inner = {place.folders[1] for place in places if len(place.folders) > 1}
    has_own_photos = any(len(place.folders) == 1 for place in places)
    return len(inner) >= (2 if has_own_photos else 1)


def _has_splits(places: list[Place]) -> bool:
    """A class may be called `train` too, so one such folder counts only if no class stands beside it."""
    outer = _outer_folders(places)
    splits = {folder for folder in outer if split_named(folder)}
    if not any(len(place.folders) > 1 and place.folders[0] in splits for place in places):
        return False
    return len(splits) > 1 or all(map(names_storage, outer))


def _within_split(place: Place) -> Place:
    split = split_named(place.folders[0]) if place.folders else None
    if split is None:
        return Place(place.path, (), is_stray=True)
    return Place(place.path, place.folders[1:], split)


def _doubt_from_inner_folders(places: list[Place]) -> str | None:
    """`Fruit/Apple` may mean either. `Apple/front` does not, nor does one sub-folder among a class's own photos."""
    with_own_photos = {place.folders[0] for place in places if len(place.folders) == 1}
    named_inner: dict[str, set[str]] = defaultdict(set)
    for place in places:
        named_inner_folders = [folder for folder in place.folders[1:] if not names_storage(folder)]
        if named_inner_folders:
            named_inner[place.folders[0]].add(named_inner_folders[-1])
    for outer, inner in named_inner.items():
        if len(inner) > 1 or outer not in with_own_photos:
            return (
                f"There are folders within folders, such as {min(inner)!r} in {outer!r}. Set `class_from` to `parent` "
                f"if {min(inner)!r} is a class, or to `top` if {outer!r} is."
            )
    return None


def _doubt_from_too_few_folders(places: list[Place], has_unused_table: bool) -> str | None:
    advice = (
        "Set `class_from` to `filename` if each file is named after its class. Otherwise put each class's photos in a "
        "sub-folder, or add a .csv or .tsv table of files and classes."
    )
    outer = _outer_folders(places)
    loose = [place for place in places if not place.folders and place.split is None and not place.is_stray]
    if not outer or 2 * len(loose) > len(places):
        example = (loose or places)[0].path
        return f"Photos such as {example} are in no class folder. {advice}"
    lone_folder_of_many_classes = len(outer) == 1 and (has_unused_table or _are_named_like_products(places))
    if lone_folder_of_many_classes or all(map(names_a_collection, outer)):
        return f"The folder {min(outer)!r} does not look like one class. If it is, set `class_from` to `top`. {advice}"
    return None


def _are_named_like_products(places: list[Place]) -> bool:
    """Cameras number their files, so that the names are all alike once the digits are gone."""
    stems = [without_photo_ending(place.path.name) for place in places]
    wordings = {re.sub(r"[\W\d_]+", " ", stem).strip() for stem in stems}
    is_hash = re.compile(r"[\da-f-]{8,}", re.I).fullmatch
    if len(stems) < 2 or 2 * len(wordings) <= len(stems) or any(map(is_hash, stems)):
        return False
    names = [wording for wording in wordings if len(wording) > 1 and not names_storage(wording)]
    capitalised = [name for name in names if name[0].isupper() and name[1].islower()]
    return len(capitalised) >= 2 or len(names) >= _MANY_NAMES


def _refuse_names_that_differ_in_case(places: list[Place], layout: Layout) -> None:
    """Class names ignore case, so two such folders side by side would become one class."""
    spellings: dict[tuple[object, ...], str] = {}
    for place in places:
        if class_path := place.class_path(layout):
            name = unicodedata.normalize("NFC", class_path[-1].strip())
            first = spellings.setdefault((place.split, *class_path[:-1], name_key(name)), name)
            if first != name:
                raise differ_in_case(first, name)


def _joined_classes(places: list[Place], layout: Layout) -> list[str]:
    """`Fruit/Apple` and `Juice/Apple` give one class, which the user may not expect."""
    class_paths = {place.class_path(layout) for place in places} - {()}
    by_class: dict[str, list[str]] = defaultdict(list)
    for class_path in sorted(class_paths):
        by_class[name_key(class_path[-1])].append("/".join(class_path))
    return [f"These have one name, and are one class: {', '.join(paths)}" for paths in by_class.values() if paths[1:]]
