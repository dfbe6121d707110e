"""Takes the photos of a post into the store: all of them, or none."""

import asyncio
from collections.abc import Callable

from geoshot.app.http.context import Context
from geoshot.app.http.routes.common import uploads_of
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.uploads import Upload
from geoshot.model.errors import InputError
from geoshot.model.images import open_picture

_ERRORS_NAMED = 10


async def store_photos[Result](
    context: Context, class_name: str | None, commit: Callable[[Staging, str, list[Staged]], Result]
) -> Result:
    """`commit` gives the staged photos their rows."""
    predictor = context.services.predictor
    area = Staging(context.store)

    def read_if_image(upload: Upload) -> bytes:
        data = upload.read()
        open_picture(data, 32, context.store.settings.max_megapixels)
        return data

    async def stage(upload: Upload) -> Staged:
        data = await predictor.in_pool(lambda: read_if_image(upload))
        return await asyncio.to_thread(area.stage, class_name, upload.filename, data)

    try:
        async with uploads_of(context) as uploads:
            results = await predictor.each(uploads, stage, context.request.is_disconnected)
        if errors := [result for result in results if isinstance(result, InputError)]:
            raise type(errors[0])(" ".join([*map(str, errors[:_ERRORS_NAMED]), "Nothing was stored."]))
        staged = [result for result in results if not isinstance(result, InputError)]
        return await asyncio.to_thread(commit, area, context.project_id, staged)
    finally:
        await asyncio.to_thread(area.discard)
