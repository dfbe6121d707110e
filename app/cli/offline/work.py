"""For the callers that have yet to import from the new modules."""

from geoshot.app.cli.offline.bases import open_base as open_base
