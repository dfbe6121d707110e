"""What every schema builds on, and the forms of errors and uploads."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Edges = Annotated[list[int], Field(description="Left, top, right and bottom, in pixels of the upright photo")]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Answer(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Problem(Answer):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


class V2Error(Answer):
    error: str


class Page[Item](Answer):
    items: list[Item]
    total: int


def upload_form(description: str, many: bool = True) -> dict[str, Any]:
    """The OpenAPI request body of a route that streams its own."""
    file = {"type": "string", "format": "binary"}
    field = {"files": {"type": "array", "items": file}} if many else {"file": file}
    content: dict[str, Any] = {
        "multipart/form-data": {"schema": {"type": "object", "properties": field, "required": list(field)}},
        "application/octet-stream": {"schema": file},
    }
    if many:
        images = {"images": {"type": "array", "items": {"type": "string", "description": "Base64 or a data URL"}}}
        content["application/json"] = {"schema": {"type": "object", "properties": images, "required": ["images"]}}
    return {"requestBody": {"required": True, "description": description, "content": content}}


IMAGES = upload_form("Files under any field name, one image as the body, or base64 in JSON")
