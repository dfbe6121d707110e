import numpy as np

from geoshot.model.graphs.encoder import ActivationCache


def test_a_damaged_cache_entry_is_a_miss(tmp_path):
    cache = ActivationCache(tmp_path, "trunk", "int8")
    values = np.ones((4, 4), np.float16)
    cache.put("digest", "0", values)
    assert np.array_equal(cache.get("digest", "0"), values)
    [path] = (tmp_path / "digest").iterdir()
    path.write_bytes(path.read_bytes().replace(b"\0<", b"\0=", 1))
    assert cache.get("digest", "0") is None
