import os
import sys

import pytest
import torch

from geoshot.app.cli.main import main


@pytest.fixture
def run(monkeypatch, capsys, cache_dir):
    """Runs a command line in this process, which saves importing torch for each. Gives what it printed."""
    for name in [name for name in os.environ if name.startswith("GEOSHOT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("geoshot.app.process.logs.set_up_logging", lambda *_: None)
    # Fewer views and steps than a real run takes.
    monkeypatch.setattr("geoshot.training.stage1.preparation._MOST_VIEWS_PER_CLASS", 10)
    monkeypatch.setattr("geoshot.training.stage1.fitting._STEPS_AFTER_CENTRING", 10)

    def run_command(*arguments, fails=False):
        options = ["--device", "cpu", "--cache-dir", cache_dir]
        monkeypatch.setattr(sys, "argv", ["geoshot", *map(str, [*arguments, *options])])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = "".join(capsys.readouterr()) + str(stop.value.code or "")
        assert bool(stop.value.code) == fails, printed
        return printed

    threads = torch.get_num_threads()
    yield run_command
    torch.set_num_threads(threads)
