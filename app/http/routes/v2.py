"""The Open Inference Protocol, which KServe's and Triton's clients speak. A model is a project."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response

from geoshot.app.errors import NotFoundError
from geoshot.app.http.answering import classify
from geoshot.app.http.bodies import tensors
from geoshot.app.http.context import Context
from geoshot.app.http.routes.common import IN_PROJECT, MayPredict
from geoshot.app.serving.snapshot import Snapshot

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

_EXAMPLE = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["<base64>"]}]}
_BODY = {"required": True, "content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}}


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "geoshot", "version": version("geoshot"), "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
async def server_ready() -> dict[str, bool]:
    """The server listens only once its projects are loaded."""
    return {"ready": True}


@router.get("/models/{project}", dependencies=IN_PROJECT)
@router.get("/models/{project}/versions/{version}", include_in_schema=False)
async def model_metadata(context: MayPredict) -> dict[str, Any]:
    _require_version(context, context.snapshot)
    return {
        "name": context.snapshot.project.name,
        "versions": [str(context.snapshot.version.number)],
        "platform": "onnx_onnxv1",
        "inputs": _describe(tensors.INPUTS),
        "outputs": _describe(tensors.OUTPUTS),
    }


@router.get("/models/{project}/ready", dependencies=IN_PROJECT)
@router.get("/models/{project}/versions/{version}/ready", include_in_schema=False)
async def model_ready(context: MayPredict) -> dict[str, Any]:
    _require_version(context, context.snapshot)
    return {"name": context.snapshot.project.name, "ready": True}


@router.post("/models/{project}/infer", dependencies=IN_PROJECT, openapi_extra={"requestBody": _BODY})
@router.post("/models/{project}/versions/{version}/infer", include_in_schema=False)
async def infer(context: MayPredict) -> Response:
    """Classify image files. An empty `label` means no known class, and one unreadable file fails the request."""
    _require_version(context, context.snapshot)
    async with context.services.admission.inference(context.request) as (inference, uploads):
        options = inference.parameters
        snapshot, results = await classify(context, uploads, options.stream, options.threshold, all_or_none=True)
    _require_version(context, snapshot)  # Another may have gone live meanwhile.
    return tensors.answer(inference, snapshot.project.name, snapshot.version.number, results)


def _require_version(context: Context, snapshot: Snapshot) -> None:
    live = str(snapshot.version.number)
    asked = context.request.path_params.get("version", live)
    if asked != live:
        raise NotFoundError(f"Version {asked!r} of {snapshot.project.name} does not serve. Version {live} does.")


def _describe(datatypes: dict[str, str]) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in datatypes.items()]
