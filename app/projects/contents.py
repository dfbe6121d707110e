"""What a project holds at one moment, as plain values: its classes, shots and test photos."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from geoshot.app.store.tables import ClassRow, Hold, ShotRow, TestPhotoRow, crop_of
from geoshot.model.box import Crop
from geoshot.model.version import Shot


class LabelledPhoto(NamedTuple):
    """A test photo. `key` is its label in the form in which names are compared, or empty if it has none."""

    id: str
    digest: str
    label: str | None
    key: str
    crop: Crop | None = None


@dataclass(frozen=True)
class Contents:
    """`names` and `metadata` are by class id. `held` is by shot id, and `damaged` has the ids of any kind of photo."""

    names: dict[str, str]
    metadata: dict[str, dict[str, Any]]
    shots: list[Shot]
    tests: list[LabelledPhoto]
    held: dict[str, Hold]
    damaged: set[str]

    def as_if_activated(self, learnt: Collection[str]) -> Contents:
        """As they would be after activating a version that has `learnt` these shots."""
        return replace(self, held={shot.id: "set_aside" for shot in self.shots if shot.id not in learnt})


def read_contents(session: Session, project_id: str) -> Contents:
    classes = select(ClassRow.id, ClassRow.name, ClassRow.details)
    shots = select(ShotRow.id, ShotRow.class_id, ShotRow.digest, ShotRow.held, ShotRow.damaged)
    tests = select(TestPhotoRow.id, TestPhotoRow.digest, TestPhotoRow.label, TestPhotoRow.key, TestPhotoRow.damaged)
    shots = shots.add_columns(ShotRow.box, ShotRow.file_id, ShotRow.file_digest)
    tests = tests.add_columns(TestPhotoRow.box, TestPhotoRow.file_id, TestPhotoRow.file_digest)
    class_rows = session.execute(classes.filter_by(project_id=project_id)).all()
    shot_rows = session.execute(shots.filter_by(project_id=project_id).order_by(ShotRow.position)).all()
    test_rows = session.execute(tests.filter_by(project_id=project_id).order_by(TestPhotoRow.created_at)).all()
    return Contents(
        names={row.id: row.name for row in class_rows},
        metadata={row.id: row.details for row in class_rows},
        shots=[Shot(row.id, row.class_id, row.digest, crop_of(row)) for row in shot_rows],
        tests=[LabelledPhoto(row.id, row.digest, row.label, row.key, crop_of(row)) for row in test_rows],
        held={row.id: row.held for row in shot_rows if row.held},
        damaged={row.id for row in (*shot_rows, *test_rows) if row.damaged},
    )
