"""Works out what an import would change. A dry run reports the plan, and a real one carries it out."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from geoshot.app.projects.classes import checked_metadata
from geoshot.app.store.tables import ClassRow, ShotRow, TestPhotoRow
from geoshot.model.box import digest_of_part
from geoshot.model.catalogue.contents import ListedClass, Repeats
from geoshot.model.catalogue.listing import ListedPhoto, Listing
from geoshot.model.names import name_key

type PhotoRow = ShotRow | TestPhotoRow


@dataclass(frozen=True)
class ImportOptions:
    as_tests: bool = False
    mirror: bool = False
    force: bool = False
    dry_run: bool = False


@dataclass
class Plan:
    """`known` pairs the photos that the project has already with their rows. `metadata` is by class name.

    `removed` has each row with its class or label. A mirror that is `too_large` needs `force`.
    """

    new: list[ListedPhoto] = field(default_factory=list)
    known: list[tuple[ListedPhoto, PhotoRow]] = field(default_factory=list)
    new_classes: list[str] = field(default_factory=list)
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    removed: dict[PhotoRow, str | None] = field(default_factory=dict)
    removed_classes: list[ClassRow] = field(default_factory=list)
    too_large: bool = False
    notes: list[str] = field(default_factory=list)


class Holdings:
    """What a project has. A class is known by its key, which is empty for a photo of no class."""

    def __init__(self, session: Session, project_id: str) -> None:
        classes = list(session.scalars(select(ClassRow).filter_by(project_id=project_id)))
        names = {row.id: row.name for row in classes}
        self.classes = {row.key: row for row in classes}
        self.shots = list(session.scalars(select(ShotRow).filter_by(project_id=project_id)))
        self.tests = list(session.scalars(select(TestPhotoRow).filter_by(project_id=project_id)))
        self.labels: dict[PhotoRow, str | None] = {row: row.label for row in self.tests}
        self.labels |= {row: names.get(row.class_id or "") for row in self.shots}
        self.by_digest: dict[str, list[PhotoRow]] = defaultdict(list)
        for row in self.labels:
            self.by_digest[row.digest].append(row)

    def key_of(self, row: PhotoRow) -> str:
        return label_key(self.labels[row])


def label_key(label: str | None) -> str:
    return name_key(label or "")


def row_digest(photo: ListedPhoto) -> str:
    """What its row has, or would have, as `digest`. It is empty for a file that cannot be read."""
    return digest_of_part(photo.sha256, photo.box) if photo.sha256 else ""


def make_plan(holdings: Holdings, listing: Listing, options: ImportOptions) -> Plan:
    plan = Plan()
    if options.mirror:
        _plan_removals(plan, holdings, listing, options.as_tests)
    _plan_photos(plan, holdings, listing, options.mirror)
    _plan_classes(plan, holdings, listing)
    return plan


def _plan_removals(plan: Plan, holdings: Holdings, listing: Listing, as_tests: bool) -> None:
    """A mirror of shots leaves the test photos alone, and the other way round."""
    photos = [photo for photo in listing.photos if photo.is_test_photo == as_tests]
    listed = {(label_key(photo.label), row_digest(photo)) for photo in photos}
    # A file that has become unreadable is no reason to lose the good copy of it.
    unreadable = {(label_key(photo.label), photo.filename) for photo in photos if photo.sha256 is None}
    if not as_tests:
        listed_classes = {name_key(listed_class.name) for listed_class in listing.classes}
        lacking = [row for key, row in holdings.classes.items() if key not in listed_classes]
        plan.removed_classes = [row for row in lacking if row.imported]
    leaving_classes = {row.key for row in plan.removed_classes}

    rows = holdings.tests if as_tests else holdings.shots
    for row in rows:
        key = holdings.key_of(row)
        is_still_listed = (key, row.digest) in listed or (key, row.filename) in unreadable
        if key in leaving_classes or (row.imported and not is_still_listed):
            plan.removed[row] = holdings.labels[row]
    plan.too_large = 2 * len(plan.removed) > len(rows) or 2 * len(leaving_classes) > len(holdings.classes)


def _plan_photos(plan: Plan, holdings: Holdings, listing: Listing, mirror: bool) -> None:
    repeats = {False: Repeats(), True: Repeats()}
    test_digests: set[str] = set()
    shot_digests = {row_digest(photo) for photo in listing.photos if not photo.is_test_photo}
    for photo in listing.photos:
        key = label_key(photo.label)
        digest = row_digest(photo)
        if not digest or not repeats[photo.is_test_photo].is_new(digest, key, photo.name):
            continue
        copies = [row for row in holdings.by_digest.get(digest, []) if row not in plan.removed]
        shots = [row for row in copies if isinstance(row, ShotRow)]
        tests = [row for row in copies if isinstance(row, TestPhotoRow)]
        if not photo.is_test_photo:
            _plan_shot(plan, holdings, photo, shots, mirror)
            is_both = bool(tests)
        elif digest in test_digests:
            continue  # A test photo has one right answer, so the first label stands.
        else:
            test_digests.add(digest)
            _plan_test_photo(plan, photo, tests)
            is_both = bool(shots) or digest in shot_digests
        if is_both:
            plan.notes.append(f"{photo.name} is both a shot and a test photo, which flatters the reports")
    plan.notes += repeats[False].notes() + repeats[True].notes()


def _plan_shot(plan: Plan, holdings: Holdings, photo: ListedPhoto, copies: list[ShotRow], mirror: bool) -> None:
    own = [row for row in copies if holdings.key_of(row) == label_key(photo.label)]
    if own:
        plan.known.append((photo, own[0]))
        return
    elsewhere = " and ".join(_describe(holdings.labels[row]) for row in copies)
    if mirror and any(not row.imported for row in copies):
        plan.notes.append(f"{photo.name} was not added, as somebody has put the same photo in {elsewhere}")
        return
    plan.new.append(photo)
    if copies:
        plan.notes.append(f"{photo.name} is also in {elsewhere}")


def _plan_test_photo(plan: Plan, photo: ListedPhoto, copies: list[TestPhotoRow]) -> None:
    if not copies:
        plan.new.append(photo)
        return
    [row] = copies
    plan.known.append((photo, row))
    if row.key != label_key(photo.label):
        label = "no label" if row.label is None else f"the label {row.label!r}"
        plan.notes.append(f"{photo.name} is a test photo already, and keeps {label}")


def _plan_classes(plan: Plan, holdings: Holdings, listing: Listing) -> None:
    with_new_shots = {label_key(photo.label) for photo in plan.new if not photo.is_test_photo}
    for listed in listing.classes:
        key = name_key(listed.name)
        row = holdings.classes.get(key)
        if row is None and key not in with_new_shots and not listed.keep_empty:
            continue
        if row is None:
            plan.new_classes.append(listed.name)
        present = row.details if row else {}
        merged = _merged(present, listed)
        if merged != present:
            plan.metadata[listed.name] = checked_metadata(merged, listed.name)


def _merged(present: dict[str, Any], listed: ListedClass) -> dict[str, Any]:
    """Keys that the catalogue does not have stay. A heading in other letter case must not rename a key."""
    spellings = {name_key(key): key for key in present}

    def as_spelt_so_far(key: str) -> str:
        return key if key in present else spellings.get(name_key(key), key)

    merged = present | {as_spelt_so_far(key): value for key, value in listed.metadata.items()}
    for key in listed.blank:
        merged.pop(as_spelt_so_far(key), None)
    return merged


def _describe(label: str | None) -> str:
    return "the negatives" if label is None else f"the class {label!r}"
