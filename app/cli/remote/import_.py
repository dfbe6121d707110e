"""`geoshot import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from geoshot.app.cli.catalogue_options import ClassColumn, ClassFromOption, Encoding
from geoshot.app.cli.options import Config, DataDir
from geoshot.app.cli.remote.options import Key, Project, Url, Wait, client_from
from geoshot.app.cli.remote.printing import follow, say
from geoshot.app.process.terminal import note, progress_display

if TYPE_CHECKING:
    from geoshot.app.client.answers import Imported


def import_(
    path: Annotated[Path, Argument(help="A folder or a zip: class folders, or photos and a table.", exists=True)],
    class_from: ClassFromOption = None,
    class_column: ClassColumn = None,
    encoding: Encoding = "utf-8",
    import_as: Annotated[Literal["shots", "tests"], Option("--as", help="Test photos are never trained on.")] = "shots",
    mirror: Annotated[bool, Option("--mirror", help="Also remove what earlier imports added and this lacks.")] = False,
    force: Annotated[bool, Option("--force", help="Let --mirror remove more than half of the catalogue.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and change nothing.")] = False,
    wait: Wait = True,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Bring a whole catalogue to a running server. Only the files that it lacks are sent."""
    client = client_from(url, key, project, data_dir, config)
    with progress_display() as progress:
        imported = client.import_catalogue(
            path,
            class_from=class_from,
            class_column=class_column,
            encoding=encoding,
            as_tests=import_as == "tests",
            mirror=mirror,
            force=force,
            dry_run=dry_run,
            progress=progress,
        )
    for line in imported.notes:
        note(line)
    if dry_run:
        _list_changes(imported)
    _summarise(imported, as_tests=import_as == "tests")
    if dry_run:
        say("Nothing was changed." + (" This mirror needs --force." if imported.needs_force and not force else ""))
    if imported.job:
        follow(client, imported.job, wait)


def _list_changes(imported: "Imported") -> None:
    for sign, changes in (("+", imported.added), ("-", imported.removed)):
        for name in changes.classes:
            say(f"{sign} class {name}")
        for file in changes.files:
            say(f"{sign} {file}")
    for name in imported.metadata_changed:
        say(f"~ metadata of {name}")


def _summarise(imported: "Imported", as_tests: bool) -> None:
    added = imported.added
    removed = imported.removed
    new = f"{added.tests} new test photos" if as_tests else f"{added.shots} new shots"
    say(f"{new} in {imported.classes} classes, {imported.duplicates} known already")
    if added.tests and not as_tests:
        say(f"{added.tests} new test photos")
    if removed.files or removed.classes:
        gone = f"test photos {removed.tests}" if as_tests else f"shots {removed.shots}, classes {len(removed.classes)}"
        say(f"{'To remove' if imported.dry_run else 'Removed'}: {gone}")
    if imported.metadata_changed:
        say(f"Classes with new metadata: {len(imported.metadata_changed)}")
    if imported.mended:
        say(f"Damaged photos {'to mend' if imported.dry_run else 'mended'}: {imported.mended}")
