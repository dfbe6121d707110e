"""Starters name their network, and a project may leave `flip` to its shots."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("bases", sa.Column("backbone", sa.String))
    op.execute("UPDATE bases SET backbone = 'vit-s' WHERE starter IS NOT NULL")
    op.add_column("projects", sa.Column("backbone_option", sa.String))
    # SQLite can make a column nullable only by building the table again, and dropping it would delete every shot.
    op.execute("ALTER TABLE projects RENAME COLUMN flip TO required_flip")
    op.add_column("projects", sa.Column("flip", sa.Boolean))
    op.execute("UPDATE projects SET flip = required_flip")
    op.drop_column("projects", "required_flip")
