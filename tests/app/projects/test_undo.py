"""Undoing through the store. The dashboard's tests press the button."""

import pytest
from sqlalchemy import select

from geoshot.app.errors import ConflictError, GoneError
from geoshot.app.projects import classes, shots, test_photos, undo
from geoshot.app.projects.contents import read_contents
from geoshot.app.store.staging import Staging
from geoshot.app.store.tables import ProjectRow, now
from stack import swatch

KEY = "the admin key"


class Project:
    def __init__(self, store):
        self.store = store
        with store.database.read() as session:
            self.id = session.scalar(select(ProjectRow.id))

    def post(self, name, *seeds, add=shots.add_shots):
        with Staging(self.store) as area:
            return add(area, self.id, [area.stage(name, f"{seed}.png", swatch("red", seed)) for seed in seeds])

    def post_for_undo(self, name, *seeds):
        began = now()
        return undo.addition(self.id, self.post(name, *seeds), began)

    def take_back(self, change):
        undo.take_back(self.store, self.id, undo.token_of(change, KEY), KEY)

    def contents(self):
        with self.store.database.read() as session:
            return read_contents(session, self.id)

    def photos(self):
        contents = self.contents()
        return sorted((contents.names[shot.group], self.store.read_shot(shot)) for shot in contents.shots)


@pytest.fixture
def project(store):
    return Project(store)


def test_undoing_a_merge_restores_the_id_the_metadata_the_test_photos_and_a_photo_that_both_had(project):
    project.post("oat", 1, 2)
    project.post("soy", 2, 3)
    project.post("oat", 4, add=test_photos.add_test_photos)
    project.post("soy", 5, add=test_photos.add_test_photos)
    classes.change_class(project.store, project.id, "oat", metadata={"price": 2})
    before = project.contents()
    photos = project.photos()

    with undo.merging(project.store, project.id, "oat", "soy") as change:
        shots.merge_class(project.store, project.id, "oat", "soy")
    assert len(project.photos()) == 3
    project.take_back(change)
    after = project.contents()
    assert (after.names, after.metadata, after.tests) == (before.names, before.metadata, before.tests)
    assert project.photos() == photos
    with pytest.raises(ConflictError):
        project.take_back(change)


def test_undoing_a_post_leaves_what_was_there_before_it_and_what_came_after(project):
    first = project.post_for_undo("oat", 1)
    second = project.post_for_undo("oat", 1, 2)
    project.take_back(second)
    assert project.photos() == [("oat", swatch("red", 1))]
    project.post("oat", 3)
    project.take_back(first)
    assert project.photos() == [("oat", swatch("red", 3))]


def test_a_shot_that_was_moved_since_is_not_deleted(project):
    change = project.post_for_undo("oat", 1, 2)
    shots.move_shots(project.store, project.id, list(change.placed_shots)[:1], "soy")
    with pytest.raises(ConflictError):
        project.take_back(change)
    assert len(project.photos()) == 2


def test_a_token_must_be_genuine_fresh_and_of_this_project(project, monkeypatch):
    change = project.post_for_undo("oat", 1)
    with pytest.raises(GoneError):
        undo.take_back(project.store, project.id, undo.token_of(change, "another key"), KEY)
    with pytest.raises(ConflictError):
        undo.take_back(project.store, "another project", undo.token_of(change, KEY), KEY)
    monkeypatch.setattr(undo, "UNDO_SECONDS", -1)
    with pytest.raises(GoneError):
        project.take_back(change)
    assert len(project.photos()) == 1
