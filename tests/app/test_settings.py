import os
import subprocess
import sys

import pytest

from geoshot.app.process.terminal import as_text
from geoshot.app.settings import Settings, load_settings
from geoshot.app.store import caches
from geoshot.model.errors import InputError
from helpers import geoshot


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_option_wins_over_a_variable_which_wins_over_a_file_from_windows(tmp_path, monkeypatch, encoding):
    (file := tmp_path / "settings.json").write_text('{"port": 1,\r\n"host": "é",\r\n"max_classes": 1}', encoding)
    monkeypatch.setenv("GEOSHOT_PORT", "2")
    monkeypatch.setenv("GEOSHOT_MAX_CLASSES", "2")
    settings = load_settings(file, port=3)
    assert (settings.host, settings.max_classes, settings.port) == ("é", 2, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"max_clases": 5}', "unknown key 'max_clases'. Did you mean max_classes"),
        ('{"port": "high"}', "port: Input should be a valid integer"),
        ('{"port": 1,}', "not valid JSON.*line 1"),
        ('{"admin_key": "secret"}', "admin_key: .*at least 16"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, content, message):
    (tmp_path / "settings.json").write_text(content)
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path / "settings.json")


def test_a_mistyped_variable_is_named(tmp_path):
    assert "Did you mean GEOSHOT_PORT?" in geoshot("key", data_dir=tmp_path, prot=1).stderr


def test_help_loads_no_heavy_library():
    script = (
        "import sys, geoshot.app.cli.main; print({'numpy', 'pydantic', 'httpx', 'torch', 'rich'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_text_cannot_forge_a_line():
    assert as_text("a\nINFO \x1b[2Jé") == "a\\nINFO \\x1b[2Jé"


def test_the_cache_is_trimmed_from_its_oldest_end(tmp_path):
    settings = Settings(data_dir=tmp_path, cache_mb=0.0025)
    for age, digest in enumerate(["new", "older", "oldest"]):
        (path := caches.thumbnail_path(settings, digest, 1)).parent.mkdir(parents=True)
        path.write_bytes(bytes(1000))
        os.utime(path, (1e9 - age,) * 2)
    caches.trim(settings)
    assert {folder.name for folder in path.parents[1].iterdir()} == {"new", "older"}


def test_the_variables_that_kubernetes_sets_for_a_service_named_geoshot_are_ignored(tmp_path):
    links = {"port": "tcp://10.96.0.7:8000", "service_host": "10.96.0.7", "port_8000_tcp_port": "8000"}
    result = geoshot("key", data_dir=tmp_path, **links)
    assert "http://127.0.0.1:8000/admin/" in result.stderr
    assert "is no setting" not in result.stderr
