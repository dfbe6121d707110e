"""A base's record of the images that it was trained or chosen on, so that it is never tested on them."""

import numpy as np

from geoshot.model.base import Arrays, Base
from geoshot.model.version import Shot


def seen_record(shots: list[Shot]) -> Arrays:
    """The group "seen" of a base file."""
    return {"digests": np.array(sorted({_short_digest(shot) for shot in shots}), np.int64)}


def lacks_seen_record(base: Base) -> bool:
    """Whether it was trained on images that it cannot name, as every base of release 0.1.0 was."""
    is_trained = len(base.arrays("head")["held_out"]) > 0
    return is_trained and not base.arrays("seen")


def unseen_by(base: Base, shots: list[Shot]) -> list[Shot]:
    """The shots that are not in the base's record. A file counts by its bytes, whatever its name or class."""
    record = base.arrays("seen")
    seen = set(record["digests"].tolist()) if record else set()
    return [shot for shot in shots if _short_digest(shot) not in seen]


def _short_digest(shot: Shot) -> int:
    """60 bits, which are too many for two files to share by chance."""
    return int(shot.digest[:15], 16)
