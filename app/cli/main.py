"""Puts the commands together. Each imports what it needs only when it runs, so that --help is instant."""

import os
import re
import sys
from typing import Any

import typer

from geoshot.app.cli.backup import backup
from geoshot.app.cli.check import check
from geoshot.app.cli.key import key
from geoshot.app.cli.offline.evaluate import evaluate
from geoshot.app.cli.offline.search_loss import search_loss
from geoshot.app.cli.offline.train import train
from geoshot.app.cli.remote.detect import detect
from geoshot.app.cli.remote.enroll import enroll
from geoshot.app.cli.remote.export import export
from geoshot.app.cli.remote.import_ import import_
from geoshot.app.cli.remote.predict import predict
from geoshot.app.cli.remote.report import report
from geoshot.app.cli.restore import restore
from geoshot.app.cli.secrets import secrets
from geoshot.app.cli.serve import serve
from geoshot.app.cli.worker import worker
from geoshot.model.errors import GpuError, InputError

_SERVICE_LINK = re.compile(r"GEOSHOT_(\w+_)?(PORT=(tcp|udp|sctp)://|SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP|SCTP)).*")

COMMANDS: dict[str, Any] = {
    "serve": serve,
    "worker": worker,
    "key": key,
    "secrets": secrets,
    "backup": backup,
    "restore": restore,
    "check": check,
    "train": train,
    "search-loss": search_loss,
    "evaluate": evaluate,
    "enroll": enroll,
    "predict": predict,
    "detect": detect,
    "import": import_,
    "export": export,
    "report": report,
}


def main() -> None:
    # NumPy's products here are small, and its idle threads would spin on the cores that the network needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub is asked for weights, and told nothing more.
    _drop_service_links()
    try:
        _command_line()()
    except (GpuError, InputError, OSError) as error:
        sys.exit(f"Error: {error}")


def _drop_service_links() -> None:
    """Kubernetes describes a service named geoshot to every pod, in variables such as GEOSHOT_PORT=tcp://10.0.0.1:80."""
    for name, value in list(os.environ.items()):
        if _SERVICE_LINK.fullmatch(f"{name}={value}"):
            del os.environ[name]


def _command_line() -> Any:
    """Every option can also be given as an environment variable: --data-dir as GEOSHOT_DATA_DIR."""
    app = typer.Typer(
        help="An image classifier that learns new classes from a few photos while it runs.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, function in COMMANDS.items():
        app.command(name)(function)
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        for parameter in command.params:
            if parameter.param_type_name == "option":
                parameter.envvar = f"GEOSHOT_{parameter.name.upper()}"
    return group


def option_names() -> set[str]:
    return {option.name for command in _command_line().commands.values() for option in command.params}
