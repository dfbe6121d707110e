"""Who a key or a login cookie belongs to. Project keys are stored as hashes."""

import hashlib
import hmac
import logging
import threading
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.exc import IntegrityError

from geoshot.app.admin_key import (
    ONE_TIME_PREFIX,
    ensure_admin_key,
    find_admin_key,
    folder_id,
    new_secret,
    sign,
    signed_text,
)
from geoshot.app.errors import NotFoundError
from geoshot.app.projects.lifecycle import DEFAULT
from geoshot.app.store.database import page
from geoshot.app.store.store import Store
from geoshot.app.store.tables import DeploymentRow, KeyRow, LoginRow, ProjectRow, Scope, new_id, now
from geoshot.model.errors import InputError

logger = logging.getLogger(__name__)

LOGIN_SECONDS = 7 * 24 * 3600
_RANKS = {"predict": 0, "enrol": 1, "admin": 2}


@dataclass(frozen=True)
class Principal:
    """The holder of a key. `project_id` is None for the server's admin key, which reaches every project."""

    id: str
    scope: Scope
    project_id: str | None

    def may(self, scope: Scope) -> bool:
        return _RANKS[self.scope] >= _RANKS[scope]

    def reaches(self, project_id: str) -> bool:
        return self.project_id in (None, project_id)


ADMIN = Principal("admin", "admin", None)


@dataclass(frozen=True)
class Login:
    """One browser's login to the dashboard."""

    id: str
    holder: Principal


class Keyring:
    """Keys and ended logins are held in memory, so that checking a request needs no database.

    Whatever changes them also raises a project's revision, which makes every replica call `reload`.
    """

    def __init__(self, store: Store) -> None:
        self.admin_key = ensure_admin_key(store.settings)
        self._store = store
        self._reloading = threading.Lock()
        self._by_digest: dict[str, Principal] = {}
        self._ended_logins: set[str] = set()
        self._share_admin_key()

    def reload(self) -> None:
        with self._reloading, self._store.database.read() as session:
            rows = session.scalars(select(KeyRow))
            self._by_digest = {row.digest: Principal(row.id, row.scope, row.project_id) for row in rows}
            self._ended_logins = set(session.scalars(select(LoginRow.id).filter_by(ended=True)))

    def reload_admin_key(self) -> None:
        key = find_admin_key(self._store.settings)
        if key and key != self.admin_key:
            self.admin_key = key
            self._share_admin_key()

    def by_key(self, key: str) -> Principal | None:
        digest = _digest(key)
        if hmac.compare_digest(digest, _digest(self.admin_key)):
            return ADMIN
        return self._by_digest.get(digest)

    def by_cookie(self, cookie: str) -> Principal | None:
        login = self._login_of(cookie)
        return login.holder if login else None

    def log_in(self, key: str) -> Login | None:
        """With a key, or with the one-time key of a login link. None if it is neither.

        A key needs no database, so an admin can still log in to see an outage, or to make room on a full disk.
        """
        holder = self.by_key(key)
        if holder:
            return Login(new_id(), holder)
        if key.startswith(ONE_TIME_PREFIX):
            return self._use_link(key.removeprefix(ONE_TIME_PREFIX))
        return None

    def cookie_for(self, login: Login) -> str:
        """It is not the key itself, since a browser sends a cookie to every port of a host."""
        return sign(self.admin_key, "cookie", f"{login.id}.{login.holder.id}", LOGIN_SECONDS)

    def log_out(self, cookie: str) -> None:
        """End the login on every replica, and so for every copy of its cookie."""
        login = self._login_of(cookie)
        if login is None:
            return
        with self._store.database.write() as session:
            session.execute(update(ProjectRow).filter_by(name=DEFAULT).values(revision=ProjectRow.revision + 1))
            session.execute(delete(LoginRow).where(LoginRow.expires_at < now()))
            session.merge(_row_of(login, ended=True))
        self.reload()

    def create(self, project_id: str, name: str, scope: Scope) -> tuple[KeyRow, str]:
        secret = new_secret()
        row = KeyRow(project_id=project_id, name=name, scope=scope, digest=_digest(secret))
        with self._store.database.change(project_id) as (session, _):
            session.add(row)
        self.reload()
        return row, secret

    def revoke(self, key_id: str, by: Principal) -> None:
        with self._store.database.read() as session:
            row = session.get(KeyRow, key_id)
        if row is None or not by.reaches(row.project_id):
            raise NotFoundError(f"There is no key {key_id!r}.")
        with self._store.database.change(row.project_id) as (session, _):
            session.execute(delete(KeyRow).filter_by(id=key_id))
        self.reload()

    def listing(self, project_id: str | None, limit: int, offset: int) -> tuple[list[KeyRow], int]:
        query = select(KeyRow).order_by(KeyRow.created_at)
        if project_id:
            query = query.filter_by(project_id=project_id)
        with self._store.database.read() as session:
            return page(session, query, limit, offset)

    def _login_of(self, cookie: str) -> Login | None:
        text = signed_text(self.admin_key, "cookie", cookie)
        if text is None:
            return None
        login_id, key_id = text.split(".")
        if login_id in self._ended_logins:
            return None
        holders = (ADMIN, *self._by_digest.values())
        return next((Login(login_id, holder) for holder in holders if holder.id == key_id), None)

    def _use_link(self, token: str) -> Login | None:
        """The login takes the link's id, so the database refuses a second use on any replica."""
        link_id = signed_text(self.admin_key, "link", token)
        if link_id is None:
            return None
        login = Login(link_id, ADMIN)
        try:
            with self._store.database.write() as session:
                session.add(_row_of(login, ended=False))
        except IntegrityError:
            return None
        return login

    def _share_admin_key(self) -> None:
        """Behind one address, replicas with different admin keys would refuse requests at random."""
        settings = self._store.settings
        if settings.database_url is None:
            return
        folder = folder_id(settings)
        with self._store.database.write() as session:
            shared = session.scalars(select(DeploymentRow).with_for_update()).one()
            # A slow hash, as a person may have chosen this key.
            digest = hashlib.scrypt(self.admin_key.encode(), salt=shared.id.encode(), n=2**14, r=8, p=1).hex()
            if shared.key_digest == digest:
                return
            if shared.key_digest and settings.admin_key:
                logger.warning("The admin key has changed. Give every replica the same GEOSHOT_ADMIN_KEY.")
            elif shared.key_digest and shared.key_folder != folder:
                raise InputError(
                    "Another replica of this database has a different admin key. Set GEOSHOT_ADMIN_KEY to the same "
                    "value on all of them: `geoshot key` prints it on the first one."
                )
            shared.key_digest = digest
            shared.key_folder = folder


def _row_of(login: Login, ended: bool) -> LoginRow:
    expires_at = now() + timedelta(seconds=LOGIN_SECONDS)
    return LoginRow(id=login.id, key_id=login.holder.id, ended=ended, expires_at=expires_at)


def _digest(key: str) -> str:
    # Keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
