"""Test photos and reports."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from geoshot.app.http.schemas.common import Answer, Edges


class TestPhoto(Answer):
    id: str
    filename: str
    box: Edges | None
    class_: str | None = Field(alias="class", description="Its label, or null if it should get no name")
    label: str | None = Field(description="The same as `class`, under the name that reports use")
    created_at: datetime
    also_shot: bool = Field(description="The same photo is a shot, so it flatters a report")
    damaged: bool


class PostedTest(TestPhoto):
    duplicate: bool = Field(description="It was a test photo already, and keeps the label that it had")


class PostedTests(Answer):
    tests: list[PostedTest]
    undo: str = Field(description="For POST /undo, within an hour")


class Counts(Answer):
    right: int = Field(description="The right name, or null where that is the right answer")
    wrong: int = Field(description="A name that should not have been given")
    missed: int = Field(description="null for a photo of a known class")


class PhotoCounts(Counts):
    photos: int


class ClassCounts(PhotoCounts):
    label: str | None
    known: bool = Field(description="If false, the right answer for these photos is null")
    missed_tests: list[str]


class Confusion(Answer):
    label: str | None
    taken_for: str
    tests: list[str]


class ThresholdCounts(Counts):
    threshold: float


class Report(PhotoCounts):
    version: int
    named: int = Field(description="How many photos got a name")
    error_rate: float | None = Field(description="wrong / named; null if no photo got a name")
    threshold: float
    max_error: float | None
    promised: bool | None = Field(description="Whether the test photos can promise `max_error`; `notes` say why not")
    classes: list[ClassCounts] = Field(description="The worst first")
    confusions: list[Confusion]
    thresholds: list[ThresholdCounts]
    also_shots: list[str] = Field(description="Test photos that are shots too")
    damaged: list[str] = Field(description="Test photos that are left out")
    notes: list[str]


class ReportUnderWay(Answer):
    version: int
    status: Literal["running"] = "running"
