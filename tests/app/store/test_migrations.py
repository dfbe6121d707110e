from importlib.resources import files

from alembic import command
from alembic.config import Config
from sqlalchemy import select, text

from geoshot.app.settings import Settings
from geoshot.app.store.database import Database
from geoshot.app.store.tables import BaseRow, ClassRow, ProjectRow

FIRST_ROWS = [
    "INSERT INTO bases (id, name, starter, created_at) VALUES ('b', 'none', 'none', :now), ('f', 'shop', NULL, :now)",
    """INSERT INTO projects (id, name, base_id, active_version, revision, method, review, flip, created_at)
       VALUES ('p', 'flips', 'b', 0, 0, 'calibrated', FALSE, TRUE, :now),
              ('q', 'never', 'f', 0, 0, 'calibrated', FALSE, FALSE, :now)""",
    "INSERT INTO classes (id, project_id, name, key, created_at) VALUES ('c', 'p', 'Milk', 'milk', :now)",
]


def test_the_first_schema_keeps_its_rows_and_its_starters_keep_their_network(backend, tmp_path):
    database, config = Database(Settings(data_dir=tmp_path, **backend()).database), Config()
    config.set_main_option("script_location", str(files("geoshot.migrations")))
    with database.write() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0001")
        for statement in FIRST_ROWS:
            session.execute(text(statement), {"now": "2026-01-01 00:00:00"})
    database.migrate()
    with database.write() as session:
        assert dict(session.execute(select(BaseRow.name, BaseRow.backbone)).all()) == {"none": "vit-s", "shop": None}
        assert dict(session.execute(select(ProjectRow.name, ProjectRow.flip)).all()) == {"flips": True, "never": False}
        assert session.scalar(select(ClassRow.name)) == "Milk"
        session.get_one(ProjectRow, "p").flip = None
    database.engine.dispose()
