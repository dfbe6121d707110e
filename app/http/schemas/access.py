"""Keys and logins."""

from datetime import datetime

from pydantic import Field

from geoshot.app.http.schemas.common import Answer, Request
from geoshot.app.http.schemas.projects import ProjectName
from geoshot.app.store.tables import Scope


class Key(Answer):
    id: str
    name: str
    project: str
    scope: Scope
    created_at: datetime


class CreatedKey(Key):
    key: str = Field(description="Shown only now")


class NewKey(Request):
    name: str = Field(default="", max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")
    scope: Scope
    project: ProjectName | None = None


class Login(Request):
    key: str


class Holder(Answer):
    scope: Scope
    project: str | None = Field(description="null for the server's admin key")
