"""Readiness and status."""

from typing import Literal

from pydantic import Field

from geoshot.app.http.schemas.common import Answer


class Ready(Answer):
    status: Literal["ready"] = "ready"
    device: str
    precision: str


class Status(Ready):
    geoshot: str
    cores: int
    workers: list[str] = Field(description="The device of each worker that is alive")
    requests_per_second: float
    images_per_second: float
    median_ms: float | None
    p99_ms: float | None
