"""Prediction, detection, embeddings and explanations."""

import asyncio
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Response

from geoshot.app.http.answering import TOP_K, Result, classify, results_of
from geoshot.app.http.routes.common import Boxes, MayEnrol, MayPredict, require, uploads_of
from geoshot.app.http.schemas.common import IMAGES
from geoshot.app.http.schemas.predictions import Detection, Embedding, Explanation, Prediction, Results
from geoshot.app.serving import explanations
from geoshot.app.serving.snapshot import Snapshot
from geoshot.model.images import Pixels, open_thumbnail, upright_size
from geoshot.model.scoring.rule import Stream

router = APIRouter(tags=["predict"])

TopK = Annotated[int, Query(ge=1, le=100)]
Threshold = Annotated[float | None, Query(ge=0, le=1, description="Least score for a label; 0 turns null off")]
OtherVersion = Annotated[int | None, Query(ge=0, lt=2**31, description="Try a version that is not live")]


@router.post("/predict", response_model=Results[Prediction], openapi_extra=IMAGES)
async def predict(
    context: MayPredict,
    boxes: Boxes,
    top_k: TopK = TOP_K,
    stream: Stream = "both",
    threshold: Threshold = None,
    version: OtherVersion = None,
) -> Response:
    """Classify images over the base and novel classes. Trying another version needs an enrol key."""
    if version not in (None, context.snapshot.version.number):
        require(context.principal, "enrol")
    async with uploads_of(context, boxes) as uploads:
        return _answer(*await classify(context, uploads, stream, threshold, top_k, version))


@router.post("/detect", response_model=Results[Detection], openapi_extra=IMAGES)
async def detect(
    context: MayPredict,
    unknown: Annotated[bool, Query(description="Also give the objects that got no name")] = False,
    threshold: Threshold = None,
) -> Response:
    """The objects of enrolled classes, each once, surest first. A server's first call downloads a network."""
    services = context.services
    async with uploads_of(context) as uploads:
        while True:
            snapshot = context.latest()
            detect_in = partial(services.detector.detect, snapshot, threshold=threshold, unknown=unknown)
            outcomes = await services.predictor.each(uploads, detect_in, context.request.is_disconnected)
            if snapshot.names.keys() <= context.latest().names.keys():  # Or else it may name a deleted class.
                return _answer(snapshot, results_of(uploads, outcomes, dict))


@router.post("/embed", response_model=Results[Embedding], openapi_extra=IMAGES)
async def embed(context: MayPredict, boxes: Boxes, stream: Literal["base", "novel"] = "base") -> Response:
    """Unit feature vectors. The base stream's stay the same until the base is replaced."""
    snapshot = context.snapshot
    top = 0 if stream == "base" else -1
    async with uploads_of(context, boxes) as uploads:
        features = await context.services.predictor.features(snapshot.version, uploads, context.request.is_disconnected)
    results = await asyncio.to_thread(results_of, uploads, features, lambda each: {"embedding": each[top].tolist()})
    return _answer(snapshot, results)


@router.post("/explain", response_model=Results[Explanation], openapi_extra=IMAGES)
async def explain(context: MayEnrol, top_k: TopK = TOP_K) -> Response:
    """A prediction with a heat map and the nearest shots."""
    predictor = context.services.predictor
    snapshot = context.snapshot

    def explained(pixels: Pixels, file: bytes) -> dict[str, Any]:
        width, height = upright_size(file)
        picture = open_thumbnail(file, explanations.PICTURE_SIZE)
        explanation = explanations.explain(snapshot, pixels, picture, top_k, predictor.has_one_image)
        return explanation | {"width": width, "height": height}

    explain_upload = partial(predictor.with_pixels, snapshot.version, work=explained)
    async with uploads_of(context) as uploads:
        outcomes = await predictor.each(uploads, explain_upload, context.request.is_disconnected)
    return _answer(snapshot, results_of(uploads, outcomes, dict))


def _answer(snapshot: Snapshot, results: list[Result]) -> Response:
    """Not through the response model, whose checks would cost a good part of a prediction's time."""
    body = msgspec.json.encode({"version": snapshot.version.number, "results": results})
    return Response(body, media_type="application/json")
