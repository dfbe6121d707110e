"""Who a key or a login cookie belongs to. Project keys are stored as hashes."""

import hashlib
import hmac
import logging
import threading
import time
from dataclasses import dataclass

from sqlalchemy import delete, select

from geoshot.app.admin_key import ensure_admin_key, find_admin_key, folder_id, new_secret
from geoshot.app.errors import NotFoundError
from geoshot.app.store.database import page
from geoshot.app.store.store import Store
from geoshot.app.store.tables import DeploymentRow, KeyRow, Scope
from geoshot.model.errors import InputError

logger = logging.getLogger(__name__)

LOGIN_SECONDS = 7 * 24 * 3600
_RANKS = {"predict": 0, "enrol": 1, "admin": 2}


@dataclass(frozen=True)
class Principal:
    """`project_id` is None for the server's admin key, which reaches every project."""

    id: str
    scope: Scope
    project_id: str | None

    def may(self, scope: Scope) -> bool:
        return _RANKS[self.scope] >= _RANKS[scope]

    def reaches(self, project_id: str) -> bool:
        return self.project_id in (None, project_id)


ADMIN = Principal("admin", "admin", None)


class Keyring:
    """In memory, so that checking a key needs no database."""

    def __init__(self, store: Store) -> None:
        self._store, self._reloading = store, threading.Lock()
        self.admin_key = ensure_admin_key(store.settings)
        self._by_digest: dict[str, Principal] = {}
        self._share_admin_key()

    def reload(self) -> None:
        with self._reloading, self._store.database.read() as session:
            rows = session.scalars(select(KeyRow))
            self._by_digest = {row.digest: Principal(row.id, row.scope, row.project_id) for row in rows}

    def reload_admin_key(self) -> None:
        if (key := find_admin_key(self._store.settings)) and key != self.admin_key:
            self.admin_key = key
            self._share_admin_key()

    def by_key(self, key: str) -> Principal | None:
        digest = _digest(key)
        return ADMIN if hmac.compare_digest(digest, _digest(self.admin_key)) else self._by_digest.get(digest)

    def cookie_for(self, principal: Principal) -> str:
        """Signed, and not the key itself: a browser sends cookies to every port of a host."""
        claim = f"{principal.id}.{int(time.time()) + LOGIN_SECONDS}"
        return f"{claim}.{self._sign(claim)}"

    def by_cookie(self, cookie: str) -> Principal | None:
        claim, _, signature = cookie.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._sign(claim).encode()):
            return None
        key_id, expires = claim.split(".")
        holders = (holder for holder in (ADMIN, *self._by_digest.values()) if holder.id == key_id)
        return next(holders, None) if int(expires) > time.time() else None

    def create(self, project_id: str, name: str, scope: Scope) -> tuple[KeyRow, str]:
        secret = new_secret()
        with self._store.database.change(project_id) as (session, _):
            session.add(row := KeyRow(project_id=project_id, name=name, scope=scope, digest=_digest(secret)))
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
        with self._store.database.read() as session:
            return page(session, query.filter_by(project_id=project_id) if project_id else query, limit, offset)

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
            shared.key_digest, shared.key_folder = digest, folder

    def _sign(self, claim: str) -> str:
        return hmac.new(self.admin_key.encode(), claim.encode(), "sha256").hexdigest()


def _digest(key: str) -> str:
    # Keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
