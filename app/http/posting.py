"""Takes the photos of a post into the store: all of them, or none."""

import asyncio
from collections.abc import Callable

from geoshot.app.http.context import Context
from geoshot.app.http.routes.common import uploads_of
from geoshot.app.projects import pictures
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.uploads import Upload
from geoshot.model.box import Box
from geoshot.model.errors import InputError

_ERRORS_NAMED = 10


async def store_photos[Result](
    context: Context,
    class_name: str | None,
    commit: Callable[[Staging, str, list[Staged]], Result],
    boxes: tuple[Box, ...] = (),
) -> Result:
    """`commit` gives the staged photos their rows. With `boxes`, there is one for each box of each image."""
    predictor = context.services.predictor
    area = Staging(context.store)

    async def stage(upload: Upload) -> list[Staged]:
        data = await asyncio.wrap_future(pictures.checked(context.store.settings, upload))
        return [await asyncio.to_thread(area.stage, class_name, upload.filename, data, box) for box in boxes or [None]]

    try:
        async with uploads_of(context, boxes) as uploads:
            results = await predictor.each(uploads, stage, context.request.is_disconnected)
        if errors := [result for result in results if isinstance(result, InputError)]:
            raise type(errors[0])(" ".join([*map(str, errors[:_ERRORS_NAMED]), "Nothing was stored."]))
        staged = [photo for result in results if not isinstance(result, InputError) for photo in result]
        return await asyncio.to_thread(commit, area, context.project_id, staged)
    finally:
        await asyncio.to_thread(area.discard)
