"""Moved to `shots.py`."""

from geoshot.app.projects.shots import Added as Added
from geoshot.app.projects.shots import add_shots as add_shots
