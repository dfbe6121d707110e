"""The one place that imports ONNX Runtime and sets its options."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from geoshot.model.errors import GpuError

# It reports usage to its maker unless this is set before the import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

type Device = Literal["cpu", "cuda"]
type Session = ort.InferenceSession
type Value = ort.OrtValue

RUNTIME_VERSION: str = ort.__version__
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_CUDA_LIBRARY = "libonnxruntime_providers_cuda.so"


def as_value(array: NDArray[Any]) -> Value:
    return ort.OrtValue.ortvalue_from_numpy(array)


@contextmanager
def gpu_errors(device: Device) -> Iterator[None]:
    """Turns any failure on the GPU into a GpuError. ONNX Runtime's errors share no narrower type than Exception."""
    try:
        yield
    except Exception as error:
        if device == "cpu" or isinstance(error, GpuError):
            raise
        raise GpuError(f"The network cannot start on the GPU: {error}") from error


def open_trunk(graph: bytes, device: Device, threads: int) -> Session:
    """On the CPU it takes one image at a time: int8 scales would span a batch, and batching gains nothing there."""
    options = _options(threads)
    # Threads spin between the operators of a run, but not after it, when other requests need the core.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "cpu":
        options.add_free_dimension_override_by_name("batch", 1)
    with gpu_errors(device):
        session = _open(graph, options, device)
        session._model_bytes = None  # It would keep another copy of the weights, in case its providers are changed.
        if device == "cuda":  # Much of what can fail there does so only in a run.
            image_shape = session.get_inputs()[0].shape[1:]
            session.run(None, {"pixels": np.zeros((1, *image_shape), np.uint8)})
    return session


def open_top(graph: bytes, device: Device, weights: dict[str, NDArray[Any]]) -> Session:
    options = _options(1)
    options.enable_cpu_mem_arena = False  # An arena for each version would keep its largest batch for good.
    # A packed copy of the weights would double the memory of each version, and gain next to nothing for one image.
    options.add_session_config_entry("session.disable_prepacking", "1")
    values = [as_value(array) for array in weights.values()]
    options.add_external_initializers(list(weights), values)
    with gpu_errors(device):
        session = _open(graph, options, device)
    session.supplied_weights = values  # The session may point into these.
    return session


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    return options


def _open(graph: bytes, options: ort.SessionOptions, device: Device) -> Session:
    # ONNX Runtime's own fallback would swallow an error, such as a full GPU, and run on the CPU.
    if device == "cpu":
        return ort.InferenceSession(graph, options, providers=[_CPU], enable_fallback=False)
    _load_cuda_libraries()
    # The default search times every convolution algorithm again for each new batch size. TF32 would blur fp32.
    cuda = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0})
    session = ort.InferenceSession(graph, options, providers=[cuda, _CPU], enable_fallback=False)
    if _CUDA not in session.get_providers():
        # A session only logs why the provider did not load, whereas this raises it.
        ort.register_execution_provider_library(_CUDA, _CUDA_LIBRARY)
        raise RuntimeError("ONNX Runtime left its CUDA provider out.")
    return session


@cache
def _load_cuda_libraries() -> None:
    if _CUDA not in ort.get_available_providers():
        raise RuntimeError("This system's build of ONNX Runtime is for the CPU only.")
    ort.preload_dlls()
