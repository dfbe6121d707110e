"""This replica's proposer. Nothing is downloaded, built or loaded before it is first asked for boxes."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from geoshot.app.errors import UnavailableError
from geoshot.app.process.builder import run_builder
from geoshot.app.settings import Settings
from geoshot.model.boxes import PROPOSER
from geoshot.model.boxes.proposer import Proposals, Proposer, proposer_folder
from geoshot.model.errors import GpuError, InputError
from geoshot.model.graphs.cache import read_graphs
from geoshot.model.graphs.sessions import Device
from geoshot.model.images import Pixels

logger = logging.getLogger(__name__)

# One picture's operators are too small to keep more threads busy.
_MOST_THREADS = 8


class LazyProposer:
    """Use it from the event loop only. It takes one picture at a time, on all cores."""

    def __init__(self, settings: Settings, device: Device, cores: int) -> None:
        self._settings = settings
        self._device = device
        self._threads = min(cores, _MOST_THREADS)
        self._thread = ThreadPoolExecutor(1, "proposer")
        self._loading: asyncio.Future[Proposer] | None = None

    async def propose(self, pixels: Pixels) -> Proposals:
        proposer = await self.loaded()
        return await self._run(lambda: proposer.propose(pixels))

    async def loaded(self) -> Proposer:
        """Requests share one attempt, which goes on if they leave. After a failure, the next request tries again."""
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = self._run(self._load)
        return await asyncio.shield(self._loading)

    def _run[Result](self, work: Callable[[], Result]) -> asyncio.Future[Result]:
        return asyncio.wrap_future(self._thread.submit(work))

    def _load(self) -> Proposer:
        folder = proposer_folder(self._settings.cache_dir, self._device, self._settings.forced_precision)
        try:
            graphs = read_graphs(folder)
            if graphs is None:
                logger.info("Preparing %s, which proposes boxes. The first time, this downloads it.", PROPOSER)
                run_builder(self._settings, "proposer", device=self._device)
                graphs = read_graphs(folder)
            if graphs is None:
                raise RuntimeError(f"The graph in {folder} vanished as it was built.")
            return Proposer(graphs.trunk, self._device, self._threads)
        except (InputError, GpuError) as error:  # Neither is the fault of the request.
            logger.error("Objects cannot be detected. %s", error)
            raise UnavailableError(f"Objects cannot be detected. {error}") from None
