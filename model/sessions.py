"""The one place that imports ONNX Runtime and sets its options."""

import ctypes
import logging
import os
import sys
from functools import cache
from typing import Any, Literal

from numpy.typing import NDArray

from geoshot.model.errors import InputError

# It reports usage to its maker unless this is set before the import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort
from onnxruntime.datasets import get_example

logger = logging.getLogger(__name__)

type Device = Literal["cpu", "cuda"]
type Session = ort.InferenceSession
type Value = ort.OrtValue

RUNTIME_VERSION: str = ort.__version__
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def as_value(array: NDArray[Any]) -> Value:
    return ort.OrtValue.ortvalue_from_numpy(array)


def choose_device(wanted: Literal["auto", "cpu", "cuda"]) -> Device:
    if wanted != "cpu" and _cuda_works():
        return "cuda"
    if wanted == "cuda":
        raise InputError("The device is set to cuda, but ONNX Runtime finds no GPU that it can use.")
    return "cpu"


@cache
def _cuda_works() -> bool:
    # The GPU wheel lists CUDA as available on any machine, so ask the driver and then try.
    try:
        if ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) != 0:
            return False
    except OSError:
        return False
    ort.preload_dlls()
    if _CUDA in ort.InferenceSession(get_example("sigmoid.onnx"), providers=[_CUDA, _CPU]).get_providers():
        return True
    logger.warning("There is a GPU, but ONNX Runtime cannot use it. It needs a driver for CUDA 13.")
    return False


def open_trunk(graph: bytes, device: Device, threads: int) -> Session:
    """On the CPU it takes one image at a time: int8 scales would span a batch, and batching gains nothing there."""
    options = _options(threads)
    # Threads spin between the operators of a run, but not after it, when other requests need the core.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "cpu":
        options.add_free_dimension_override_by_name("batch", 1)
    return _open(graph, options, device)


def open_top(graph: bytes, device: Device, weights: dict[str, NDArray[Any]]) -> Session:
    options = _options(1)
    options.enable_cpu_mem_arena = False  # An arena for each version would keep its largest batch for good.
    values = [as_value(array) for array in weights.values()]
    options.add_external_initializers(list(weights), values)
    session = _open(graph, options, device)
    session.supplied_weights = values  # The session may point into these.
    return session


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    return options


def _open(graph: bytes, options: ort.SessionOptions, device: Device) -> Session:
    # The default search times every convolution algorithm again for each new batch size. TF32 would blur fp32.
    cuda = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0})
    session = ort.InferenceSession(graph, options, providers=[cuda, _CPU] if device == "cuda" else [_CPU])
    if device == "cuda" and _CUDA not in session.get_providers():
        raise RuntimeError("ONNX Runtime could not put the network on the GPU.")
    session.disable_fallback()
    return session
