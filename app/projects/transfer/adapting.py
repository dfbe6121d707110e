"""Makes a listing fit the import that it is for, before anything is planned from it."""

import dataclasses
from collections import defaultdict

from msgspec.structs import replace

from geoshot.app.projects.transfer.plan import Holdings, label_key, row_digest
from geoshot.app.uploads import printable
from geoshot.model.catalogue.boxes import checked_box
from geoshot.model.catalogue.contents import ListedClass
from geoshot.model.catalogue.listing import Listing
from geoshot.model.names import clean_name, name_key


def cleaned(listing: Listing, as_tests: bool) -> Listing:
    """Its names and boxes may come from any client. Afterwards each shot's class is among `classes`, once."""
    photos = [
        replace(
            photo,
            filename=printable(photo.filename),
            label=None if photo.label is None else clean_name(photo.label),
            is_test_photo=photo.is_test_photo or as_tests,
            box=photo.box and checked_box(photo.box, photo.path),
        )
        for photo in listing.photos
    ]
    classes: dict[str, ListedClass] = {}
    for listed in [] if as_tests else listing.classes:
        classes.setdefault(name_key(listed.name), dataclasses.replace(listed, name=clean_name(listed.name)))
    for photo in photos:
        if photo.label is not None and not photo.is_test_photo:
            classes.setdefault(name_key(photo.label), ListedClass(photo.label))
    return replace(listing, photos=photos, classes=list(classes.values()))


def following_renames(listing: Listing, holdings: Holdings) -> Listing:
    """A class that somebody has renamed keeps its new name, or a mirror would empty it and make the old one again."""
    renames = _renames(listing, holdings)
    photos = [replace(photo, label=renames.get(label_key(photo.label), photo.label)) for photo in listing.photos]
    classes = []
    notes = list(listing.notes)
    for listed in listing.classes:
        if new_name := renames.get(name_key(listed.name)):
            notes.append(f"The photos of {listed.name!r} are in the class {new_name!r}, which keeps that name")
        classes.append(dataclasses.replace(listed, name=new_name or listed.name))
    return replace(listing, photos=photos, classes=classes, notes=notes)


def _renames(listing: Listing, holdings: Holdings) -> dict[str, str]:
    """Today's names, by the keys of the listed ones. The imported shots of a renamed class give it away."""
    listed_keys = {name_key(listed.name) for listed in listing.classes}
    renamed_keys = {key for key, row in holdings.classes.items() if not row.imported and key not in listed_keys}
    listed_as: dict[str, set[str]] = defaultdict(set)
    for photo in listing.photos if renamed_keys else []:
        for row in holdings.by_digest.get(row_digest(photo), []):
            if row.imported and not photo.is_test_photo and holdings.key_of(row) in renamed_keys:
                listed_as[holdings.key_of(row)].add(label_key(photo.label))
    renames = {}
    for key, old_keys in listed_as.items():
        old_key = min(old_keys)
        if len(old_keys) == 1 and old_key in listed_keys and old_key not in holdings.classes:
            renames[old_key] = holdings.classes[key].name
    return renames
