import os
import subprocess

import pytest

from helpers import lacking
from stack import small_disk


@pytest.fixture
def can_mount(tmp_path):
    try:
        with small_disk(tmp_path / "trial", 1):
            pass
    except OSError, subprocess.CalledProcessError:
        lacking(f"user {os.getuid()} cannot mount a disk to fill")
