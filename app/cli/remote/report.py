"""`geoshot report`."""

from json import dumps
from typing import TYPE_CHECKING, Annotated

from typer import Option

from geoshot.app.cli.options import Config, DataDir
from geoshot.app.cli.remote.options import Key, Project, Url, client_from
from geoshot.app.cli.remote.printing import say
from geoshot.model.errors import InputError

if TYPE_CHECKING:
    from geoshot.app.client.answers import Report

_WORST_SHOWN = 10


def report(
    # Each option is also a variable, and GEOSHOT_VERSION often holds an image's tag.
    version_number: Annotated[int | None, Option("--version", min=0, help="[default: the live one]")] = None,
    max_error: Annotated[
        float | None,
        Option(min=0, max=1, help="Exit with 1 if a larger share of the given names is wrong, as in 0.05."),
    ] = None,
    json: Annotated[bool, Option("--json", help="The whole report, as one JSON object.")] = False,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Show how a version of a running server does on the test photos."""
    from msgspec import to_builtins

    result = client_from(url, key, project, data_dir, config).report(version_number)
    if json:
        print(dumps(to_builtins(result)))
    else:
        _print(result)
    if max_error is None:
        return
    if not result.photos:
        raise InputError("There are no test photos to check --max-error on. Add some with `geoshot import --as tests`.")
    if result.error_rate is not None and result.error_rate > max_error:
        raise InputError(f"{result.wrong} of {result.named} given names are wrong, which is over {100 * max_error:g}%.")


def _print(result: "Report") -> None:
    if result.photos:
        _print_counts(result)
        _print_mistakes(result)
    for line in result.notes:
        say(line)


def _print_counts(result: "Report") -> None:
    say(f"Version {result.version} on {result.photos} test photos, at the threshold {result.threshold:.3f}")
    for name, count in (("right", result.right), ("wrong", result.wrong), ("missed", result.missed)):
        say(f"  {name:<6} {count:>6} {count / result.photos:>7.1%}")
    if result.error_rate is None:
        say("No photo got a name.")
    else:
        say(f"{result.wrong} of {result.named} given names are wrong: {result.error_rate:.1%}")


def _print_mistakes(result: "Report") -> None:
    worst = [counts for counts in result.classes if counts.wrong or counts.missed][:_WORST_SHOWN]
    if worst:
        print("\nphotos  wrong missed  class")
    for counts in worst:
        say(f"{counts.photos:>6} {counts.wrong:>6} {counts.missed:>6}  {counts.label or '(no label)'}")
    if result.confusions:
        print("\nphotos  confusion")
    for confusion in result.confusions[:_WORST_SHOWN]:
        say(f"{len(confusion.tests):>6}  {confusion.label or '(no label)'} taken for {confusion.taken_for}")
