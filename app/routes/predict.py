"""Prediction, embeddings and explanations."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Response

from geoshot.app import insight, schemas
from geoshot.app.predictor import Features
from geoshot.app.reviews import is_uncertain
from geoshot.app.routes.common import Context, MayEnrol, MayPredict, uploads_of
from geoshot.app.served import Served
from geoshot.app.uploads import Upload
from geoshot.model.errors import InputError
from geoshot.model.scoring.rule import Stream

router = APIRouter(tags=["predict"])

_TOP_K = 5
TopK = Annotated[int, Query(ge=1, le=100)]
Threshold = Annotated[float | None, Query(ge=0, le=1, description="Least score for a label; 0 turns null off")]


@router.post("/predict", response_model=schemas.Results[schemas.Prediction], openapi_extra=schemas.IMAGES)
async def predict(
    context: MayPredict, top_k: TopK = _TOP_K, stream: Stream = "both", threshold: Threshold = None
) -> Response:
    """Classify images over the base and novel classes."""
    async with uploads_of(context) as uploads:
        return _answer(*await classify(context, uploads, stream, threshold, top_k))


@router.post("/embed", response_model=schemas.Results[schemas.Embedding], openapi_extra=schemas.IMAGES)
async def embed(context: MayPredict, stream: Literal["base", "novel"] = "base") -> Response:
    """Unit feature vectors. The base stream's stay the same until the base is replaced."""
    served = context.served
    async with uploads_of(context) as uploads:
        features = await context.services.predictor.features(served.version, uploads, context.request.is_disconnected)
    return _answer(served, _results(uploads, features, lambda f: {"embedding": f[-(stream == "novel")].tolist()}))


@router.post("/explain", response_model=schemas.Results[schemas.Explanation], openapi_extra=schemas.IMAGES)
async def explain(context: MayEnrol, top_k: TopK = _TOP_K) -> Response:
    """A prediction with a heat map and the nearest shots."""
    predictor, served = context.services.predictor, context.served

    async def one(upload: Upload) -> dict[str, Any]:
        return await predictor.in_pool(lambda: insight.explain(served, predictor.decode(served.version, upload), top_k))

    async with uploads_of(context) as uploads:
        explanations = await predictor.each(uploads, one, context.request.is_disconnected)
    return _answer(served, _results(uploads, explanations, dict))


async def classify(
    context: Context,
    uploads: list[Upload],
    stream: Stream,
    threshold: float | None,
    top_k: int = _TOP_K,
    all_or_none: bool = False,
) -> tuple[Served, list[dict[str, Any]]]:
    """Each upload's result, and the snapshot that gave them."""
    services = context.services
    services.metrics.observe("upload", time.perf_counter() - context.started)
    served, features = await _features_as_of_now(context, uploads)
    if all_or_none and (errors := [outcome for outcome in features if isinstance(outcome, InputError)]):
        raise errors[0]
    with services.metrics.timed("score"):
        results = _results(
            uploads, features, lambda f: served.answer([e for _, e in served.rank(f, stream, top_k)], threshold)
        )
    if served.project.review and any(map(is_uncertain, results)):
        await asyncio.to_thread(services.reviews.offer, context.project_id, uploads, results)
    services.metrics.count_prediction(served.project, results, time.perf_counter() - context.started)
    return served, results


async def _features_as_of_now(context: Context, uploads: list[Upload]) -> tuple[Served, list[Features | InputError]]:
    """With a snapshot that holds no class that was deleted while the images waited."""
    while True:
        used = context.latest()
        features = await context.services.predictor.features(used.version, uploads, context.request.is_disconnected)
        if (latest := context.latest()).version is used.version:
            return latest, features
        if used.names.keys() <= latest.names.keys():
            return used, features


def _results(
    uploads: list[Upload], outcomes: Sequence[Any], shape: Callable[[Any], dict[str, Any]]
) -> list[dict[str, Any]]:
    return [
        {"filename": upload.filename} | ({"error": str(outcome)} if isinstance(outcome, InputError) else shape(outcome))
        for upload, outcome in zip(uploads, outcomes, strict=True)
    ]


def _answer(served: Served, results: list[dict[str, Any]]) -> Response:
    return Response(
        msgspec.json.encode({"version": served.version.number, "results": results}), media_type="application/json"
    )
