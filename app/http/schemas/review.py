"""The review queue."""

from datetime import datetime

from geoshot.app.http.schemas.common import Answer
from geoshot.app.http.schemas.predictions import Candidate


class ReviewItem(Answer):
    id: str
    filename: str
    label: str | None
    confidence: float
    top: list[Candidate]
    created_at: datetime
