"""The options that several commands share, and the settings that they give."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

if TYPE_CHECKING:
    from geoshot.app.settings import Settings

Config = Annotated[Path | None, Option(help="A JSON file of settings.", metavar="FILE")]
DataDir = Annotated[Path | None, Option(help="Where everything is kept.  [default: ~/.local/share/geoshot]")]
DatabaseUrl = Annotated[str | None, Option(help="postgresql://...  [default: SQLite in the data folder]")]
StorageUrl = Annotated[str | None, Option(help="s3://bucket/prefix, or a folder.  [default: in the data folder]")]
WeightsDir = Annotated[Path | None, Option(help="Read DIR/<network>/model.safetensors, not the hub.", metavar="DIR")]
Device = Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="[default: auto]")]
Precision = Annotated[Literal["auto", "fp32"] | None, Option(help="auto is int8 on the CPU and fp16 on CUDA.")]
StarterNetwork = Annotated[
    str | None, Option(metavar="siglip2-b|vit-s", help="The network of imagenet and none.  [default: siglip2-b]")
]


def settings_from(config: Path | None, **options: Any) -> "Settings":
    """Also sets up logging, which depends on the settings."""
    from geoshot.app.cli.main import option_names
    from geoshot.app.process.logs import set_up_logging
    from geoshot.app.settings import load_settings, warn_of_mistyped_variables

    settings = load_settings(config, **options)
    set_up_logging(settings.log_format, settings.admin_key)
    warn_of_mistyped_variables(option_names())
    return settings
