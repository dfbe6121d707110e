"""Makes the password of a new PostgreSQL server, so that no deployment starts with a known one."""

from pathlib import Path

from geoshot.app.admin_key import new_secret
from geoshot.model.files import write_atomically


def ensure_database_password(folder: Path) -> None:
    """`password` is for the server, and `pgpass` for its clients. One that exists is kept: the database has it."""
    path = folder / "password"
    if not path.exists():
        write_atomically(path, new_secret().encode(), mode=0o600)
    escaped = path.read_text().rstrip("\n").replace("\\", "\\\\").replace(":", "\\:")
    write_atomically(folder / "pgpass", f"*:*:*:*:{escaped}\n".encode(), mode=0o600)
