"""For tests that work on a store directly."""

import uuid

import pytest
from sqlalchemy import select

from geoshot.app.projects import shots
from geoshot.app.projects.lifecycle import DEFAULT
from geoshot.app.store.files import shot_file
from geoshot.app.store.staging import Staging
from geoshot.app.store.tables import ProjectRow
from stack import Replica, swatch

on_postgresql = pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)


def rows(store, table, **where):
    with store.database.read() as session:
        return list(session.scalars(select(table).filter_by(**where)))


def default(store):
    return rows(store, ProjectRow, name=DEFAULT)[0]


def post(store, colour, count=2, project=None):
    with Staging(store) as area:
        staged = [area.stage(colour, f"{number}.png", swatch(colour, uuid.uuid4().hex)) for number in range(count)]
        return shots.add_shots(area, (project or default(store)).id, staged)


def stored(store, folder="shots"):
    return {key for key, _ in store.files.listing(folder)}


def files_of(added):
    return {shot_file(shot.id) for shot, _ in added.shots}


def place_of(settings):
    """The settings that lead another process to the same store."""
    urls = {"database_url": settings.database, "storage_url": settings.storage_url} if settings.database_url else {}
    return {"data_dir": settings.data_dir, **urls}


def replica_of(store, **settings):
    return Replica(store.settings.data_dir.with_suffix(".log"), device="cpu", **place_of(store.settings) | settings)


def raising(error):
    def fail(*_):
        raise error

    return fail


def lose_a_commit(store, monkeypatch, lands, when=lambda: True):
    """PostgreSQL ends the connection of one commit, just after it or just before."""
    dialect = store.database.engine.dialect
    commit = dialect.do_commit

    def interrupted(connection):
        if not when():
            return commit(connection)
        monkeypatch.setattr(dialect, "do_commit", commit)
        if lands:
            commit(connection)
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(dialect, "do_commit", interrupted)
