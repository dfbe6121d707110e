"""Shows how far a download has come, on a terminal and in a log alike."""

import io
import logging
import os
from typing import Any

from tqdm import tqdm

logger = logging.getLogger(__name__)


class DownloadBar(tqdm):  # type: ignore[type-arg]
    def __init__(self, **options: Any) -> None:
        is_terminal = os.isatty(2)
        # Away from a terminal each update is a line in a log, so there are few.
        options["mininterval"] = 0.1 if is_terminal else 10
        if not is_terminal and logger.isEnabledFor(logging.INFO):
            options["file"] = _LogLines()  # A bare line would break a log that is kept as JSON.
        super().__init__(**options)


class _LogLines(io.StringIO):
    def write(self, text: str) -> int:
        if line := text.strip():
            logger.info("%s", line)
        return len(text)
