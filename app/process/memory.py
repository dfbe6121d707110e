"""Gives freed memory back, and tells running out of it from other failures, without importing torch."""

import ctypes
import platform
import re
from functools import partial

from geoshot.app.process.background import repeat

# torch has a type for it on a GPU only. ONNX Runtime and CUDA's libraries just say so in a general error.
_SIGNS = re.compile(r"out of memory|(failed to|can't) allocate memory|alloc(ation)?.failed|bad.alloc", re.IGNORECASE)
# Settings of mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# More than any array of a small photo's prediction, and less than the large weights of a version.
_LARGE_BLOCK = 4 * 2**20


def keep_no_large_blocks() -> None:
    """Otherwise glibc keeps up to 64 MB for each thread that has loaded a version, out of malloc_trim's reach.

    It is for the API. Training would be slowed, as each step frees and takes such blocks.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, _LARGE_BLOCK)


def keep_giving_back() -> None:
    """glibc keeps what each thread has freed, so memory would climb with every version and large photo."""
    if platform.libc_ver()[0] == "glibc":
        repeat(partial(ctypes.CDLL(None).malloc_trim, 0), 5)


def is_out_of_memory(error: BaseException) -> bool:
    kind = type(error)
    from_library = issubclass(kind, RuntimeError) or kind.__module__.startswith("onnxruntime")
    return issubclass(kind, MemoryError) or (from_library and _SIGNS.search(str(error)) is not None)
