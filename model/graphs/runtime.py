"""Runs a trunk and its tops in ONNX Runtime. Needs no torch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from itertools import batched

import numpy as np

from geoshot.model.base import Arrays, with_sides
from geoshot.model.graphs.cache import Graphs
from geoshot.model.graphs.sessions import Device, Session, Value, as_value, gpu_errors, open_top, open_trunk
from geoshot.model.images import Pixels
from geoshot.model.vectors import Floats, Halves, unit

# CUDA prepares kernels for each new shape, so batches are padded to one of these.
CUDA_BATCHES = (1, 4, 16, 64)
# One image's operators are too small to keep more threads busy.
_MAX_THREADS_PER_IMAGE = 8
_TOP_BATCH = 16


class Runtime:
    """One trunk, shared by every base and version that is built on it. Safe to call from many threads."""

    def __init__(self, graphs: Graphs, device: Device, cores: int, for_latency: bool = False) -> None:
        """`for_latency` opens the trunk a second time, to give all cores to an image that has the CPU to itself."""
        self.device = device
        self.cores = cores
        self.report = graphs.report
        self.batch_sizes = CUDA_BATCHES if device == "cuda" else (1,)
        self.max_batch = self.batch_sizes[-1]
        self._top_graph = graphs.top
        self._trunk = open_trunk(graphs.trunk, device, 1)
        self._trunk_on_all_cores = self._trunk
        if for_latency and device == "cpu" and cores > 1:
            self._trunk_on_all_cores = open_trunk(graphs.trunk, device, min(cores, _MAX_THREADS_PER_IMAGE))

    def open_top(self, weights: Arrays) -> Session:
        weights = with_sides(weights)
        return open_top(self._top_graph, self.device, {name: weights[name] for name in self.report.top_weights})

    def warm(self, tops: Sequence[Session]) -> None:
        """Pay for first runs before a request has to."""
        size = self.report.image_size
        with gpu_errors(self.device):
            for count in self.batch_sizes:
                self.features(np.zeros((count, size, size, 3), np.uint8), tops, alone=True)

    def features(self, pixels: Pixels, tops: Sequence[Session], alone: bool = False) -> list[Floats]:
        """Unit features [N, D] by each top, for up to `max_batch` images. A run that is `alone` takes all cores."""
        activations = self._run_trunk(pixels, alone)
        by_top = [_run(top, activations, "features", "cpu").numpy() for top in tops]
        return [unit(features[: len(pixels)]) for features in by_top]

    def explain(self, pixels: Pixels, tops: Sequence[Session], alone: bool = False) -> list[tuple[Floats, Floats]]:
        """For one image and each top: the unit features [D], and the map of `Top.explain`."""
        feed = {"activations": self._activations(pixels[None], alone)}
        by_top = [top.run(["features", "map"], feed) for top in tops]
        return [(unit(features[0]), places[0]) for features, places in by_top]

    def encode(self, images: Sequence[Pixels], pool: Executor) -> Iterator[Halves]:
        """The activations of each image, in order and in the form that is cached."""
        batches = (np.stack(batch) for batch in batched(images, self.max_batch))
        for activations in pool.map(self._activations, batches):
            yield from activations

    def top_features(self, activations: Halves, top: Session) -> Floats:
        """Unit features [N, D] of cached activations."""
        starts = range(0, len(activations), _TOP_BATCH)
        batches = (activations[start : start + _TOP_BATCH] for start in starts)
        by_batch = [top.run(["features"], {"activations": batch})[0] for batch in batches]
        features: Floats = unit(np.concatenate(by_batch))
        return features

    def _activations(self, pixels: Pixels, alone: bool = False) -> Halves:
        # A copy, since a view would hold on to the session's own memory, which only ever grows.
        activations: Halves = self._run_trunk(pixels, alone).numpy()[: len(pixels)].copy()
        return activations

    def _run_trunk(self, pixels: Pixels, alone: bool) -> Value:
        """The result stays on the device, and has rows for the blank images that fill up the batch."""
        size = min(size for size in self.batch_sizes if size >= len(pixels))
        padded = np.zeros((size, *pixels.shape[1:]), np.uint8)
        padded[: len(pixels)] = pixels
        session = self._trunk_on_all_cores if alone else self._trunk
        return _run(session, as_value(padded), "activations", self.device)


def _run(session: Session, value: Value, result: str, result_on: Device) -> Value:
    """With bound buffers, so that activations stay on the device between the trunk and the tops."""
    binding = session.io_binding()
    binding.bind_ortvalue_input(session.get_inputs()[0].name, value)
    binding.bind_output(result, result_on)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]
