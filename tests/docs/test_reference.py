"""The manual names every route, command and setting."""

import re
from pathlib import Path

from fastapi import FastAPI

from geoshot.app.cli.main import COMMANDS
from geoshot.app.http.routers import include_routes
from geoshot.app.http.schemas.projects import ProjectChange
from geoshot.app.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"


def missing_from(pages, names):
    """Those that no code span of these pages starts with."""
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in pages)
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` ?]", text)]


def test_the_api_page_has_every_route():
    app = FastAPI()
    include_routes(app)
    routes = [f"{method.upper()} {path}" for path, methods in app.openapi()["paths"].items() for method in methods]
    assert "POST /predict" in routes
    assert missing_from(["api.md"], routes) == []


def test_the_api_page_has_every_setting_of_a_project():
    assert missing_from(["api.md"], ProjectChange.model_fields) == []


def test_the_commands_page_has_every_command():
    assert missing_from(["commands.md"], COMMANDS) == []


def test_every_setting_is_listed_as_one_or_as_a_limit():
    assert missing_from(["commands.md", "inputs.md"], Settings.model_fields) == []
