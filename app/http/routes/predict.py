"""Prediction, embeddings and explanations."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Response

from geoshot.app.http.routes.common import Context, MayEnrol, MayPredict, uploads_of
from geoshot.app.http.schemas.common import IMAGES
from geoshot.app.http.schemas.predictions import Embedding, Explanation, Prediction, Results
from geoshot.app.projects.reviews import is_uncertain
from geoshot.app.serving import insight
from geoshot.app.serving.predictor import Features
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.uploads import Upload
from geoshot.model.errors import InputError
from geoshot.model.scoring.rule import Stream

router = APIRouter(tags=["predict"])

_TOP_K = 5
TopK = Annotated[int, Query(ge=1, le=100)]
Threshold = Annotated[float | None, Query(ge=0, le=1, description="Least score for a label; 0 turns null off")]


@router.post("/predict", response_model=Results[Prediction], openapi_extra=IMAGES)
async def predict(
    context: MayPredict, top_k: TopK = _TOP_K, stream: Stream = "both", threshold: Threshold = None
) -> Response:
    """Classify images over the base and novel classes."""
    async with uploads_of(context) as uploads:
        return _answer(*await classify(context, uploads, stream, threshold, top_k))


@router.post("/embed", response_model=Results[Embedding], openapi_extra=IMAGES)
async def embed(context: MayPredict, stream: Literal["base", "novel"] = "base") -> Response:
    """Unit feature vectors. The base stream's stay the same until the base is replaced."""
    snapshot = context.snapshot
    async with uploads_of(context) as uploads:
        features = await context.services.predictor.features(snapshot.version, uploads, context.request.is_disconnected)
    return _answer(snapshot, _results(uploads, features, lambda f: {"embedding": f[-(stream == "novel")].tolist()}))


@router.post("/explain", response_model=Results[Explanation], openapi_extra=IMAGES)
async def explain(context: MayEnrol, top_k: TopK = _TOP_K) -> Response:
    """A prediction with a heat map and the nearest shots."""
    predictor, snapshot = context.services.predictor, context.snapshot

    async def one(upload: Upload) -> dict[str, Any]:
        return await predictor.in_pool(
            lambda: insight.explain(snapshot, predictor.decode(snapshot.version, upload), top_k)
        )

    async with uploads_of(context) as uploads:
        explanations = await predictor.each(uploads, one, context.request.is_disconnected)
    return _answer(snapshot, _results(uploads, explanations, dict))


async def classify(
    context: Context,
    uploads: list[Upload],
    stream: Stream,
    threshold: float | None,
    top_k: int = _TOP_K,
    all_or_none: bool = False,
) -> tuple[Snapshot, list[dict[str, Any]]]:
    """Each upload's result, and the snapshot that gave them."""
    services = context.services
    services.metrics.observe("upload", time.perf_counter() - context.started)
    snapshot, features = await _features_as_of_now(context, uploads)
    if all_or_none and (errors := [outcome for outcome in features if isinstance(outcome, InputError)]):
        raise errors[0]
    with services.metrics.timed("score"):
        results = _results(
            uploads, features, lambda f: snapshot.answer([e for _, e in snapshot.rank(f, stream, top_k)], threshold)
        )
    if snapshot.project.review and any(map(is_uncertain, results)):
        await asyncio.to_thread(services.reviews.offer, context.project_id, uploads, results)
    services.metrics.count_prediction(snapshot.project, results, time.perf_counter() - context.started)
    return snapshot, results


async def _features_as_of_now(context: Context, uploads: list[Upload]) -> tuple[Snapshot, list[Features | InputError]]:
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


def _answer(snapshot: Snapshot, results: list[dict[str, Any]]) -> Response:
    return Response(
        msgspec.json.encode({"version": snapshot.version.number, "results": results}), media_type="application/json"
    )
