import json
import subprocess
import sys

import pytest

SCRIPT = """
import logging, sys, warnings
from pydantic import SecretStr
from geoshot.app.process.logs import set_up_logging

set_up_logging(sys.argv[1], SecretStr(sys.argv[2]))
logging.getLogger("library").warning("Cannot reach %s\\nwith %s", *sys.argv[2:])
warnings.warn("a warning")
if sys.argv[1] == "json":
    raise OSError(sys.argv[3])
"""


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_chosen_admin_key_and_the_password_of_a_url_are_masked(log_format):
    command = [sys.executable, "-c", SCRIPT, log_format, 'a "chosen" key+', "postgresql://me:hun@ter2@host/db"]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    assert r"Cannot reach ***\nwith postgresql://***@host/db" in log
    assert [secret for secret in ("chosen", "hun", "ter2") if secret in log] == []
    if log_format == "json":
        assert [json.loads(line)["level"] for line in log.splitlines()] == ["WARNING", "WARNING", "CRITICAL"]
