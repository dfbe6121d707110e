"""Writing a file so that nobody reads half of it and a power cut does not lose it."""

import io
import os
import shutil
import uuid
from pathlib import Path
from typing import IO


def write_atomically(path: Path, content: bytes | IO[bytes], mode: int = 0o666) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, file, 2**22)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # The new name is safe only once the folder is flushed too. Windows cannot do that.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
