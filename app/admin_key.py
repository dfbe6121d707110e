"""What a data folder has of its own: the admin key and what it signs, an id, and the address of its server."""

import hmac
import secrets
import time
from pathlib import Path

from filelock import FileLock

from geoshot.app.settings import Settings
from geoshot.model.errors import InputError
from geoshot.model.files import write_atomically

ONE_TIME_PREFIX = "once_"
LINK_SECONDS = 3600


def new_secret() -> str:
    return f"gs_{secrets.token_urlsafe(32)}"


def find_admin_key(settings: Settings) -> str | None:
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    try:
        return _path(settings).read_text().strip() or None
    except FileNotFoundError:
        return None


def ensure_admin_key(settings: Settings, reset: bool = False) -> str:
    if reset and settings.admin_key:
        raise InputError("The admin key comes from GEOSHOT_ADMIN_KEY. Change it there, and restart the server.")
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(settings.data_dir / "admin-key.lock"):
        key = find_admin_key(settings)
        if reset or key is None:
            key = new_secret()
            write_atomically(_path(settings), f"{key}\n".encode(), mode=0o600)
    return key


def sign(admin_key: str, purpose: str, text: str, seconds: int) -> str:
    """A token that holds `text` for all to read, and that every replica can check without the database.

    It is good for one `purpose` and for so many `seconds`, and ends with the admin key.
    """
    claim = f"{text}.{int(time.time()) + seconds}"
    return f"{claim}.{_signature(admin_key, purpose, claim)}"


def signed_text(admin_key: str, purpose: str, token: str) -> str | None:
    """The text that `sign` was given, or None if the token is not genuine or has expired."""
    claim, _, signature = token.rpartition(".")
    if not token.isascii() or not hmac.compare_digest(signature, _signature(admin_key, purpose, claim)):
        return None
    text, _, expires = claim.rpartition(".")
    return text if int(expires) > time.time() else None


def login_link(url: str, admin_key: str) -> str:
    """It holds a key that logs in once, so a browser's history keeps nothing of value. It needs no running server."""
    one_time_key = ONE_TIME_PREFIX + sign(admin_key, "link", secrets.token_hex(16), LINK_SECONDS)
    return f"{url}/admin/#key={one_time_key}"


def folder_id(settings: Settings) -> str:
    path = settings.data_dir / "folder-id"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_atomically(path, secrets.token_hex(16).encode())
    return path.read_text()


def local_url(settings: Settings) -> str:
    """Where the server on this data folder last listened, or else where it would."""
    try:
        return (settings.data_dir / "url").read_text()
    except FileNotFoundError:
        return url_of(settings.host, settings.port)


def url_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}"


def _signature(admin_key: str, purpose: str, claim: str) -> str:
    return hmac.new(admin_key.encode(), f"{purpose} {claim}".encode(), "sha256").hexdigest()


def _path(settings: Settings) -> Path:
    return settings.data_dir / "admin-key"
