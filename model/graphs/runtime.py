"""Runs a trunk and its tops in ONNX Runtime. Needs no torch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoshot.model.base import Arrays, with_sides
from geoshot.model.graphs.cache import Graphs
from geoshot.model.graphs.sessions import Device, Session, Value, as_value, gpu_errors, open_top, open_trunk
from geoshot.model.images import Pixels
from geoshot.model.vectors import Floats, unit

# CUDA prepares kernels for each new shape, so batches are padded to one of these.
CUDA_BATCHES = (1, 4, 16, 64)
# One image's operators are too small to keep more threads busy.
_MAX_THREADS_PER_IMAGE = 8
_TOP_BATCH = 16


class Runtime:
    """One trunk, shared by every base and version that is built on it. Safe to call from many threads."""

    def __init__(self, graphs: Graphs, device: Device, cores: int, for_latency: bool = False) -> None:
        self.device, self.cores, self.report = device, cores, graphs.report
        self.max_batch = CUDA_BATCHES[-1] if device == "cuda" else 1
        self._top_graph = graphs.top
        self._trunk = self._wide_trunk = open_trunk(graphs.trunk, device, 1)
        if for_latency and device == "cpu" and cores > 1:
            self._wide_trunk = open_trunk(graphs.trunk, device, min(cores, _MAX_THREADS_PER_IMAGE))

    def open_top(self, weights: Arrays) -> Session:
        weights = with_sides(weights)
        return open_top(self._top_graph, self.device, {name: weights[name] for name in self.report.top_weights})

    def warm(self, tops: Sequence[Session]) -> None:
        """Pay for first runs before a request has to."""
        size = self.report.image_size
        with gpu_errors(self.device):
            for count in CUDA_BATCHES if self.device == "cuda" else (1,):
                self.features(np.zeros((count, size, size, 3), np.uint8), tops, alone=True)

    def features(self, pixels: Pixels, tops: Sequence[Session], alone: bool = False) -> list[Floats]:
        """Unit features [N, D] by each top, for up to `max_batch` images. A run that is `alone` takes all cores."""
        activations = self._run_trunk(pixels, alone)
        return [unit(self._run(top, "activations", activations, "cpu").numpy()[: len(pixels)]) for top in tops]

    def explain(self, pixels: Pixels, tops: Sequence[Session]) -> list[tuple[Floats, Floats]]:
        """For one image and each top: the unit features [D], and the map of `Top.explain`."""
        feed = {"activations": self._activations(pixels[None])}
        return [(unit(features[0]), where[0]) for features, where in (top.run(None, feed) for top in tops)]

    def encode(self, images: Sequence[Pixels], pool: Executor) -> Iterator[NDArray[np.float16]]:
        """The activations of each image, in order and in the form that is cached."""
        batches = (np.stack(images[at : at + self.max_batch]) for at in range(0, len(images), self.max_batch))
        for activations in pool.map(self._activations, batches):
            yield from activations.astype(np.float16)

    def top_features(self, activations: NDArray[Any], top: Session) -> Floats:
        """Unit features [N, D] of cached activations."""
        batches = (
            activations[at : at + _TOP_BATCH].astype(np.float32, copy=False)
            for at in range(0, len(activations), _TOP_BATCH)
        )
        features: Floats = unit(np.concatenate([top.run(["features"], {"activations": rows})[0] for rows in batches]))
        return features

    def _activations(self, pixels: Pixels) -> Floats:
        activations: Floats = self._run_trunk(pixels, False).numpy()[: len(pixels)]
        return activations

    def _run_trunk(self, pixels: Pixels, alone: bool) -> Value:
        if self.device == "cuda":
            padding = next(size for size in CUDA_BATCHES if size >= len(pixels)) - len(pixels)
            pixels = np.pad(pixels, ((0, padding), (0, 0), (0, 0), (0, 0)))
        session = self._wide_trunk if alone else self._trunk
        return self._run(session, "pixels", as_value(np.ascontiguousarray(pixels)), self.device)

    @staticmethod
    def _run(session: Session, name: str, value: Value, result_on: Device) -> Value:
        """With bound buffers, so that activations stay on the device between the trunk and the tops."""
        binding = session.io_binding()
        binding.bind_ortvalue_input(name, value)
        binding.bind_output("activations" if name == "pixels" else "features", result_on)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]
