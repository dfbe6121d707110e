"""Predictions, embeddings, explanations and the map."""

from typing import Any, Literal

from pydantic import Field

from geoshot.app.http.schemas.common import Answer, Edges


class Candidate(Answer):
    label: str
    stream: Literal["base", "novel"]
    cosine: float
    score: float = Field(description="The cosine after calibration: what is ranked, and what the threshold applies to")
    probability: float
    id: str | None = Field(default=None, description="Only an enrolled class has one, and `metadata`")
    metadata: dict[str, Any] | None = None


class Prediction(Answer):
    filename: str
    box: Edges | None = None
    label: str | None = Field(description="null if the image belongs to no known class")
    confidence: float
    top: list[Candidate]


class Unreadable(Answer):
    filename: str
    box: Edges | None = None
    error: str


class Results[Item](Answer):
    version: int
    results: list[Item | Unreadable]


class FoundObject(Answer):
    box: Edges
    label: str | None = Field(description="null only with `unknown=true`")
    confidence: float


class Detection(Answer):
    filename: str
    width: int = Field(description="Of the upright photo, as is `height`")
    height: int
    objects: list[FoundObject]


class Embedding(Answer):
    filename: str
    box: Edges | None = None
    embedding: list[float]


class NearShot(Answer):
    id: str
    class_: str | None = Field(alias="class")
    cosine: float


class Explanation(Prediction):
    width: int = Field(description="Of the upright photo, as is `height`")
    height: int
    heat_map: list[list[float]] = Field(description="Rows of values from 0 to 1, covering the whole picture")
    overlay: str = Field(description="The picture, squeezed square and dimmed by the heat map, as a data URL")
    picture: str = Field(description="The upright picture in its true proportions, as a data URL")
    nearest: list[NearShot]


class MapPoint(Answer):
    kind: Literal["base", "shot"]
    label: str
    shot: str | None
    x: float
    y: float


class FeatureMap(Answer):
    before: list[MapPoint]
    after: list[MapPoint]
    shots: int = Field(description="How many there are in all")
    classes: int
