"""A folder for what is slow to make and always comes out the same, such as graphs and trained bases.

It outlasts the run, and parallel test workers share it. It is named after the source and the installed libraries, so
it cannot go stale. While you edit the source, TEST_CACHE can name a folder to use whatever the source says.
"""

import hashlib
import os
import shutil
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[1]
_SOURCE_FOLDERS = ("app", "benchmarks", "migrations", "model", "package", "tests", "training")


def kept(name, make):
    """The folder that `make(folder)` filled, in this run or an earlier one. Copy it before you change it."""
    folder = _cache_folder() / name
    complete = folder.with_name(f"{name}.complete")
    with FileLock(folder.with_name(f"{name}.lock")):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            complete.touch()
    return folder


@cache
def _cache_folder():
    if "TEST_CACHE" in os.environ:
        folder = Path(os.environ["TEST_CACHE"])
    else:
        folder = ROOT / ".pytest_cache" / "kept" / _fingerprint()
        for outdated in set(folder.parent.glob("*")) - {folder}:
            shutil.rmtree(outdated, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _fingerprint():
    libraries = sorted(f"{library.name} {library.version}" for library in distributions())
    digest = hashlib.sha256(f"{sys.version} {libraries}".encode())
    for name in _SOURCE_FOLDERS:
        for path in sorted((ROOT / name).rglob("*")):
            if path.suffix in (".py", ".safetensors"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
