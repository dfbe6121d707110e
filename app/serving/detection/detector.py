"""Takes one upload from the proposer's boxes, through the trunk and the scoring rule, to its objects."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from geoshot.app.serving.detection.examples import Examples
from geoshot.app.serving.detection.proposing import LazyProposer
from geoshot.app.serving.metrics import Metrics
from geoshot.app.serving.predictor import Features, Predictor
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.store import Store
from geoshot.app.uploads import Upload
from geoshot.model.box import Box
from geoshot.model.boxes import IMAGE_SIZE
from geoshot.model.boxes.search import Search, Verdict
from geoshot.model.images import Pixels, decode, decode_boxes, upright_size

# Boxes are cut out ahead of their turn, since each cutting decodes the photo again.
_CUT_AT_ONCE = 16


class Detector:
    """Use it from the event loop only."""

    def __init__(self, store: Store, proposer: LazyProposer, predictor: Predictor, metrics: Metrics) -> None:
        self._proposer = proposer
        self._predictor = predictor
        self._metrics = metrics
        self._examples = Examples(store, proposer)

    async def detect(
        self, snapshot: Snapshot, upload: Upload, threshold: float | None, unknown: bool
    ) -> dict[str, Any]:
        pixels, (width, height) = await self._predictor.decoded(upload, _decode_scene)
        objects = []
        if snapshot.names or unknown:
            examples = await self._examples.of(snapshot)
            with self._metrics.timed("propose"):
                proposals = await self._proposer.propose(pixels)
            search = await asyncio.to_thread(Search, proposals, examples, (width, height), unknown)
            await self._name_boxes(search, snapshot, upload, threshold)
            objects = [found._asdict() for found in search.objects()]
        return {"width": width, "height": height, "objects": objects}

    async def _name_boxes(self, search: Search, snapshot: Snapshot, upload: Upload, threshold: float | None) -> None:
        size = snapshot.base.runtime.report.image_size
        crops: dict[Box, Pixels] = {}
        while boxes := search.next_boxes():
            if not crops.keys() >= set(boxes):
                ahead = tuple(search.waiting()[:_CUT_AT_ONCE])
                cut = partial(decode_boxes, size=size, boxes=ahead)
                crops = dict(zip(ahead, await self._predictor.decoded(replace(upload, boxes=ahead), cut), strict=True))
            features = await self._predictor.features_of_pixels(snapshot.version, [crops[box] for box in boxes])
            search.record(await asyncio.to_thread(_verdicts, snapshot, boxes, features, threshold))


def _decode_scene(data: bytes) -> tuple[Pixels, tuple[int, int]]:
    return decode(data, IMAGE_SIZE), upright_size(data)


def _verdicts(snapshot: Snapshot, boxes: list[Box], features: list[Features], threshold: float | None) -> list[Verdict]:
    """What `/predict` answers for each box, except that a label of the base alone counts as no name."""
    verdicts = []
    for box, own in zip(boxes, features, strict=True):
        answer = snapshot.predict(own, "both", 1, threshold)
        if answer["top"] and "id" in answer["top"][0]:
            verdicts.append(Verdict(box, answer["label"], answer["confidence"]))
        else:
            verdicts.append(Verdict(box, None, 0.0))
    return verdicts
