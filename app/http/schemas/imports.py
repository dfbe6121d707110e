"""Imports of a catalogue."""

from geoshot.app.http.schemas.history import Changed


class Imported(Changed):
    classes: int
    shots: int
    duplicates: int
    notes: list[str]
