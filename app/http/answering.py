"""Takes a request's images through the network, and gives one result for each. /predict and /v2 share this."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from geoshot.app.http.context import Context
from geoshot.app.projects import pictures
from geoshot.app.serving.predictor import Features
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.uploads import Upload, one_for_each_box
from geoshot.model.errors import InputError
from geoshot.model.scoring.rule import Stream

TOP_K = 5

type Result = dict[str, Any]


async def classify(
    context: Context,
    uploads: list[Upload],
    stream: Stream,
    threshold: float | None,
    top_k: int = TOP_K,
    version: int | None = None,
    all_or_none: bool = False,
) -> tuple[Snapshot, list[Result]]:
    """The result of each upload or box, and the snapshot that gave them. `version` None is the live one."""
    services = context.services
    services.metrics.observe("upload", time.perf_counter() - context.started)
    snapshot, features = await _features_as_of_now(context, uploads, version)
    errors = [outcome for outcome in features if isinstance(outcome, InputError)]
    if all_or_none and errors:
        raise errors[0]

    def score() -> list[Result]:
        with services.metrics.timed("score"):
            results = results_of(uploads, features, lambda each: snapshot.predict(each, stream, top_k, threshold))
        if snapshot.project.review and version is None:
            photos = [pictures.cut_out(part) for part in one_for_each_box(uploads)]
            services.reviews.consider(snapshot.project, snapshot.base.id, photos, results, features)
        return results

    results = await asyncio.to_thread(score)
    if version is None:  # A trial of another version says nothing about what serves.
        services.metrics.count_prediction(snapshot.project, results, time.perf_counter() - context.started)
    return snapshot, results


def results_of(uploads: list[Upload], outcomes: Sequence[Any], shape: Callable[[Any], Result]) -> list[Result]:
    """An outcome that is an error becomes the result of its own upload alone."""
    results = []
    for upload, outcome in zip(one_for_each_box(uploads), outcomes, strict=True):
        result: Result = {"filename": upload.filename}
        if upload.boxes:
            result["box"] = list(upload.boxes[0])
        results.append(result | ({"error": str(outcome)} if isinstance(outcome, InputError) else shape(outcome)))
    return results


async def _features_as_of_now(
    context: Context, uploads: list[Upload], version: int | None
) -> tuple[Snapshot, list[Features | InputError]]:
    """With a snapshot that holds no class that was deleted while the images waited."""

    async def current() -> Snapshot:
        return context.latest() if version is None else await asyncio.to_thread(context.preview, version)

    while True:
        used = await current()
        features = await context.services.predictor.features(used.version, uploads, context.request.is_disconnected)
        latest = await current()
        if latest.version is used.version:
            return latest, features
        if used.names.keys() <= latest.names.keys():
            return used, features
