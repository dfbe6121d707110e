"""Shows how far a download has come, on a terminal and in a log alike."""

import os
from typing import Any

from tqdm import tqdm


class DownloadBar(tqdm):  # type: ignore[type-arg]
    def __init__(self, **options: Any) -> None:
        # Away from a terminal each update is a line in a log, so there are few.
        options["mininterval"] = 0.1 if os.isatty(2) else 10
        super().__init__(**options)
