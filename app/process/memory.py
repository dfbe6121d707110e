"""Tells running out of memory from other failures, without importing torch."""

import re

# torch has a type for it on a GPU only. ONNX Runtime and CUDA's libraries just say so in a general error.
_SIGNS = re.compile(r"out of memory|(failed to|can't) allocate memory|alloc(ation)?.failed|bad.alloc", re.IGNORECASE)


def is_out_of_memory(error: BaseException) -> bool:
    kind = type(error)
    from_library = issubclass(kind, RuntimeError) or kind.__module__.startswith("onnxruntime")
    return issubclass(kind, MemoryError) or (from_library and _SIGNS.search(str(error)) is not None)
