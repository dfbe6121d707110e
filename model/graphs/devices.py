"""Chooses between the GPU and the CPU, by trying the GPU."""

import ctypes
import logging
import sys
from collections.abc import Callable
from functools import cache
from typing import Literal

from geoshot.model.errors import GpuError
from geoshot.model.graphs.sessions import Device, open_trunk

logger = logging.getLogger(__name__)

type Wanted = Literal["auto", "cpu", "cuda"]

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
# A ViT's patch embedding and a product in fp16, since cuDNN and cuBLAS load most of themselves only when first used.
_PROBE = """
<ir_version: 10, opset_import: ["" : 20]>
probe (uint8[batch, 224, 224, 3] pixels) => (float16[batch, 384, 14, 14] activations) {
    halves = Cast <to = 10> (pixels)
    planes = Transpose <perm = [0, 3, 1, 2]> (halves)
    shape = Constant <value_ints = [384, 3, 16, 16]> ()
    ones = ConstantOfShape <value = float[1] {1}> (shape)
    kernels = Cast <to = 10> (ones)
    patches = Conv <strides = [16, 16]> (planes, kernels)
    activations = MatMul (patches, patches)
}
"""


def choose_device(wanted: Wanted) -> Device:
    """By a small test graph, for a process that has no network yet."""
    if wanted == "cpu" or (wanted == "auto" and not _has_gpu()):
        return "cpu"
    try:
        _try_gpu()
    except GpuError as error:
        _give_up_gpu(wanted, error)
        return "cpu"
    return "cuda"


def start_on_device[Started](wanted: Wanted, start: Callable[[Device], Started]) -> Started:
    """`start` opens the real network, which may fail on a GPU that passed the probe. `auto` then takes the CPU."""
    if choose_device(wanted) == "cuda":
        try:
            return start("cuda")
        except GpuError as error:
            _give_up_gpu(wanted, error)
    return start("cpu")


def probe_graph() -> bytes:
    import onnx.parser  # Only a machine with a GPU pays for this import.

    graph: bytes = onnx.parser.parse_model(_PROBE).SerializeToString()
    return graph


def _has_gpu() -> bool:
    """Asks the driver, since ONNX Runtime's GPU build lists CUDA on any machine.

    A broken driver counts as a GPU, so that its error gets reported.
    """
    try:
        return bool(ctypes.CDLL(_DRIVER).cuInit(0) != _NO_DEVICE)
    except OSError:
        return False


@cache
def _try_gpu() -> None:
    open_trunk(probe_graph(), "cuda", 1)


def _give_up_gpu(wanted: Wanted, error: GpuError) -> None:
    if wanted == "cuda":
        raise error
    logger.warning("The CPU is used instead of the GPU. %s", error)
