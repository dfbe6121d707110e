"""What the server answers, as typed values. docs/api.md explains the fields, and has a few more."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

from geoshot.model.box import Box


class Candidate(Struct):
    """Only an enrolled class has an `id` and `metadata`."""

    label: str
    stream: Literal["base", "novel"]
    cosine: float
    score: float
    probability: float
    id: str | None = None
    metadata: dict[str, Any] = {}


class Prediction(Struct):
    """`label` is None if the photo shows no known class."""

    filename: str
    label: str | None
    confidence: float
    top: list[Candidate]
    version: int
    box: Box | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        """That of the class which `label` names. Empty if there is none, so that a guess never gets a price."""
        return {} if self.label is None else self.top[0].metadata


class Unreadable(Struct):
    filename: str
    error: str
    box: Box | None = None


class FoundObject(Struct):
    """`label` is None only if unknown objects were asked for."""

    box: Box
    label: str | None
    confidence: float


class Detection(Struct):
    """`width` and `height` are those of the upright photo."""

    filename: str
    width: int
    height: int
    objects: list[FoundObject]
    version: int


class Job(Struct):
    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    version: int | None
    note: str | None
    error: str | None


class Class(Struct):
    id: str
    name: str
    kind: Literal["base", "novel"]
    metadata: dict[str, Any]
    shots: int
    held_shots: int


class Shot(Struct):
    id: str
    filename: str
    label: str | None = field(name="class")
    created_at: datetime
    looks_like: str | None
    held: bool
    damaged: bool
    box: Box | None = None


class PostedShot(Struct):
    id: str
    filename: str
    duplicate: bool
    held: bool
    also_in: list[str | None]
    box: Box | None = None


class Enrolled(Struct):
    class_: Class | None = field(name="class")
    shots: list[PostedShot]
    job: Job


class TestPhoto(Struct):
    __test__ = False  # pytest would take the class for a test.

    id: str
    filename: str
    label: str | None
    also_shot: bool
    duplicate: bool = False
    box: Box | None = None


class Version(Struct):
    number: int
    active: bool
    not_activated: str | None
    created_at: datetime
    classes: int
    shots: int


class Counts(Struct):
    right: int
    wrong: int
    missed: int


class ClassCounts(Counts):
    label: str | None
    photos: int
    known: bool
    missed_tests: list[str]


class ThresholdCounts(Counts):
    threshold: float


class Confusion(Struct):
    label: str | None
    taken_for: str
    tests: list[str]


class Report(Counts):
    """`error_rate` is `wrong` over `named`, and None if no photo got a name."""

    version: int
    photos: int
    named: int
    error_rate: float | None
    threshold: float
    max_error: float | None
    promised: bool | None
    classes: list[ClassCounts]
    confusions: list[Confusion]
    thresholds: list[ThresholdCounts]
    also_shots: list[str]
    damaged: list[str]
    notes: list[str]


class Project(Struct):
    name: str
    version: int
    classes: int
    shots: int
    threshold: float | None
    threshold_in_use: float
    max_error: float | None
    publish: Literal["auto", "manual"]


class Changes(Struct):
    classes: list[str]
    shots: int
    tests: int
    files: list[str]


class Imported(Struct):
    """`job` is None for a dry run, for test photos, and if there was nothing to change.

    `missing` has the digests of the files that a dry run found the server to lack, and `sent` counts the uploads.
    """

    job: Job | None
    dry_run: bool
    class_from: str
    classes: int
    duplicates: int
    mended: int
    added: Changes
    removed: Changes
    metadata_changed: list[str]
    needs_force: bool
    notes: list[str]
    missing: list[str]
    sent: int = 0

    @property
    def changes_anything(self) -> bool:
        classes = self.added.classes or self.removed.classes or self.metadata_changed
        return bool(classes or self.added.files or self.removed.files or self.mended)


class Exported(Struct):
    """`left_out` has the paths that damaged photos would have had in the zip."""

    shots: int
    tests: int
    left_out: list[str]
