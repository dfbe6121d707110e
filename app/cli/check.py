"""`geoshot check`."""

from typing import Annotated

from typer import Option

from geoshot.app.cli.options import Config, DatabaseUrl, DataDir, Device, StorageUrl, WeightsDir, settings_from
from geoshot.model.errors import InputError


def check(
    repair: Annotated[bool, Option("--repair", help="Rebuild all that can be rebuilt.")] = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    weights_dir: WeightsDir = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Verify every stored file, and name those that are lost or damaged. The server may be running."""
    settings = settings_from(
        config,
        data_dir=data_dir,
        database_url=database_url,
        storage_url=storage_url,
        weights_dir=weights_dir,
        device=device,
    )
    from geoshot.app.process.terminal import as_text
    from geoshot.app.process.watchdog import watchdog
    from geoshot.app.store.store import Store
    from geoshot.app.worker.check import Check

    if not settings.has_database:
        raise InputError(f"There is nothing to check in {settings.data_dir}. See --data-dir and --database-url.")
    watchdog.start(settings.frozen_after, settings.hung_after, settings.log_format)
    run = Check(Store.open(settings), repair)
    remaining = 0
    for finding in run.findings():
        print(as_text(f"{finding.subject} was lost or damaged. {finding.remedy}"), flush=True)
        if not finding.repaired:
            remaining += 1
    if remaining:
        raise InputError(f"Checked {run.files:,} files. Still lost or damaged: {remaining:,}.")
    print(f"Checked {run.files:,} files. All is in order.")
