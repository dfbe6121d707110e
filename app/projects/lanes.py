"""The threads that work on uploaded pictures. Each size has its own, so a small picture never waits behind a large."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from geoshot.app.settings import Settings
from geoshot.app.uploads import Upload
from geoshot.model.box import Box
from geoshot.model.cores import usable_cores
from geoshot.model.errors import LimitError
from geoshot.model.images import measure
from geoshot.model.images.budget import WORK_PER_FILE_BYTE, Lane

# A pool starts its threads only when it is given work.
_THREADS = {
    Lane.SMALL: ThreadPoolExecutor(usable_cores(), "small-pictures"),
    # More than eight would only wait for memory, each with its file in hand.
    Lane.MEDIUM: ThreadPoolExecutor(min(usable_cores(), 8), "medium-pictures"),
    Lane.LARGE: ThreadPoolExecutor(1, "large-pictures"),
}


def in_lane[Result](settings: Settings, upload: Upload, work: Callable[[bytes], Result]) -> Future[Result]:
    """Calls `work` with the file, on a thread of the picture's lane. A picture that is past a limit is refused.

    The upload starts in the lane of its file's size, and moves on if its header shows a larger picture.
    It is read again there, so that an upload takes no memory while it waits.
    """
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()  # From now on a caller cannot cancel it, so it can always be given a result.
    first = Lane.of(WORK_PER_FILE_BYTE * upload.size)
    _THREADS[first].submit(_attempt, first, settings, upload, work, future)
    return future


def in_small_lane[Result](work: Callable[[], Result]) -> Future[Result]:
    """For work on pixels that are decoded already, which takes its turn with the small pictures."""
    return _THREADS[Lane.SMALL].submit(work)


def _attempt[Result](
    lane: Lane, settings: Settings, upload: Upload, work: Callable[[bytes], Result], future: Future[Result]
) -> None:
    """Not a closure: one that names itself is a cycle, and would keep an old version in memory through `work`."""
    try:
        data = upload.read()
        needed = _lane_of(settings, data, upload.boxes)
        if needed > lane:
            _THREADS[needed].submit(_attempt, needed, settings, upload, work, future)
        else:
            future.set_result(work(data))
    except Exception as error:
        future.set_exception(error)


def _lane_of(settings: Settings, data: bytes, boxes: Sequence[Box]) -> Lane:
    demand = measure(data, settings.max_megapixels, boxes)
    megabytes = demand.memory / 1e6
    if megabytes > settings.max_decode_mb:
        raise LimitError(
            f"needs {megabytes:,.0f} MB of memory to decode, over the limit of {settings.max_decode_mb:,g} MB "
            "(GEOSHOT_MAX_DECODE_MB). Send it smaller, or as a JPEG that is not progressive"
        )
    return demand.lane
