"""Imports of a catalogue."""

from pydantic import Field

from geoshot.app.http.schemas.common import Answer
from geoshot.app.http.schemas.history import Job


class Changes(Answer):
    classes: list[str]
    shots: int
    tests: int
    files: list[str]


class ClassCount(Answer):
    label: str | None = Field(serialization_alias="class", description="null for photos of no class")
    photos: int
    new: int


class Imported(Answer):
    job: Job | None = Field(description="null for a dry run, and for test photos")
    dry_run: bool
    class_from: str = Field(description="Where the classes came from: a value of `class_from`, or `manifest`")
    classes: int = Field(description="How many the catalogue has")
    shots: int = Field(description="How many are new")
    duplicates: int = Field(description="Photos that the project had already, or that came twice")
    mended: int = Field(description="Photos whose stored files were damaged")
    contents: list[ClassCount]
    added: Changes
    removed: Changes
    metadata_changed: list[str]
    needs_force: bool = Field(description="The mirror removes more than half of the catalogue")
    notes: list[str] = Field(description="What was skipped, and anything else that deserves a look")


class ImportedListing(Imported):
    missing: list[str] = Field(description="The SHA-256 digests of the files that still have to be uploaded")
