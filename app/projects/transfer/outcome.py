"""What an import has changed, or what it would change."""

from collections import Counter
from dataclasses import dataclass

from geoshot.app.projects.transfer.plan import Plan
from geoshot.app.store.tables import JobRow, ShotRow
from geoshot.model.catalogue.contents import describe_part
from geoshot.model.catalogue.listing import Listing


@dataclass(frozen=True)
class Changes:
    classes: list[str]
    shots: int
    tests: int
    files: list[str]


@dataclass(frozen=True)
class ClassCount:
    label: str | None
    photos: int
    new: int


@dataclass(frozen=True)
class Outcome:
    """`missing` has the digests of the files that a client still has to upload."""

    job: JobRow | None
    class_from: str
    classes: int
    shots: int
    duplicates: int
    mended: int
    contents: list[ClassCount]
    added: Changes
    removed: Changes
    metadata_changed: list[str]
    needs_force: bool
    notes: list[str]
    missing: list[str]


def outcome_of(
    listing: Listing, plan: Plan, mended: int, job: JobRow | None = None, missing: list[str] | None = None
) -> Outcome:
    readable = Counter(photo.label for photo in listing.photos if photo.sha256)
    new = Counter(photo.label for photo in plan.new)
    labels = dict.fromkeys([*readable, *(listed.name for listed in listing.classes if listed.keep_empty)])
    added = _added(plan)
    return Outcome(
        job=job,
        class_from=listing.class_from,
        classes=len(labels.keys() - {None}),
        shots=added.shots,
        duplicates=readable.total() - len(plan.new),
        mended=mended,
        contents=[ClassCount(label, readable[label], new[label]) for label in labels],
        added=added,
        removed=_removed(plan),
        metadata_changed=list(plan.metadata),
        needs_force=plan.too_large,
        notes=listing.notes + plan.notes,
        missing=missing or [],
    )


def _added(plan: Plan) -> Changes:
    tests = [photo for photo in plan.new if photo.is_test_photo]
    return Changes(plan.new_classes, len(plan.new) - len(tests), len(tests), [photo.name for photo in plan.new])


def _removed(plan: Plan) -> Changes:
    shots = [row for row in plan.removed if isinstance(row, ShotRow)]
    files = sorted(
        describe_part(row.filename if label is None else f"{label}/{row.filename}", row.box)
        for row, label in plan.removed.items()
    )
    return Changes([row.name for row in plan.removed_classes], len(shots), len(plan.removed) - len(shots), files)
