"""Test photos, held shots, boxes, marks of damage, erasures, class metadata and logins."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("projects", _flag("review_all"))
    op.add_column("projects", sa.Column("max_error", sa.Double))
    op.add_column("projects", sa.Column("publish", sa.String, nullable=False, server_default="auto"))
    op.add_column("classes", sa.Column("details", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("classes", _flag("imported"))
    op.add_column("shots", _flag("imported"))
    op.add_column("shots", sa.Column("held", sa.String))
    op.add_column("shots", _flag("damaged"))
    op.add_column("versions", sa.Column("digest", sa.String))
    op.add_column("versions", _flag("damaged"))
    op.add_column("jobs", sa.Column("left_out", sa.JSON, nullable=False, server_default="[]"))
    op.create_table(
        "test_photos",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("project_id", sa.String, sa.ForeignKey("projects.id", ondelete="CASCADE"), nullable=False),
        sa.Column("label", sa.String),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("filename", sa.String, nullable=False),
        _flag("imported"),
        _flag("damaged"),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.UniqueConstraint("project_id", "digest"),
    )
    op.create_index("ix_test_photos_project_id", "test_photos", ["project_id"])
    for table in ("shots", "test_photos"):
        op.add_column(table, sa.Column("box", sa.JSON))
        for name in ("file_id", "file_digest"):
            op.add_column(table, sa.Column(name, sa.String))
            op.create_index(f"ix_{table}_{name}", table, [name])
    op.create_table(
        "logins",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("key_id", sa.String, nullable=False),
        _flag("ended"),
        sa.Column("expires_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "discards",
        sa.Column("project_id", sa.String, sa.ForeignKey("projects.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.create_index("ix_discards_project_id", "discards", ["project_id"])
    op.create_table(
        "erasures",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("project_id", sa.String, nullable=False),
    )


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
