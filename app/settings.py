"""Every setting. An option wins over its GEOSHOT_ variable, which wins over the settings file."""

import difflib
import json
import logging
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from geoshot.model.errors import InputError
from geoshot.model.starters import STARTER_BACKBONES, StarterBackbone

logger = logging.getLogger(__name__)

PREFIX = "GEOSHOT_"


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "geoshot"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, extra="forbid", frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    root_path: str = Field(default="", pattern=r"^(/[A-Za-z0-9._~-]+)*$")
    data_dir: Path = Field(default_factory=_default_data_dir)
    base: str | None = None
    backbone: str | None = None
    worker: bool = True
    database_url: SecretStr | None = None
    storage_url: str | None = None
    admin_key: SecretStr | None = Field(default=None, min_length=16)
    weights_dir: Path | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32"] = "auto"
    cors_origins: str = ""
    log_format: Literal["text", "json"] = "text"

    max_image_mb: float = Field(default=64, gt=0)
    max_megapixels: float = Field(default=250, gt=0, le=250)
    max_decode_mb: float = Field(default=640, gt=0)
    max_request_images: int = Field(default=1000, gt=0)
    max_request_mb: float = Field(default=1000, gt=0)
    max_import_images: int = Field(default=100_000, gt=0)
    max_import_mb: float = Field(default=20_000, gt=0)
    max_classes: int = Field(default=10_000, gt=0)
    max_requests: int = Field(default=128, gt=0)
    max_reviews: int = Field(default=200, gt=0)
    kept_versions: int = Field(default=20, ge=2)
    cache_mb: float = Field(default=4000, ge=0)
    abandoned_after: float = Field(default=600, gt=0)
    erase_every: float = Field(default=15, gt=0)
    # This has to stay under the 30 seconds for which others wait for SQLite's write lock.
    frozen_after: float = Field(default=20, gt=0)
    hung_after: float = Field(default=900, gt=0)
    health_file: Path | None = None

    @property
    def cache_dir(self) -> Path:
        return self.data_dir / "cache"

    @property
    def tmp_dir(self) -> Path:
        return self.data_dir / "tmp"

    @property
    def forced_precision(self) -> Literal["fp32"] | None:
        return None if self.precision == "auto" else self.precision

    @property
    def starter_backbone(self) -> StarterBackbone | None:
        """Checked only when it is asked for, since `train` takes other names from the same variable."""
        if self.backbone is None or self.backbone in STARTER_BACKBONES:
            return self.backbone
        raise InputError(f"A starter's backbone is {' or '.join(STARTER_BACKBONES)}, and not {self.backbone!r}.")

    @property
    def has_database(self) -> bool:
        return self.database_url is not None or (self.data_dir / "geoshot.db").is_file()

    @property
    def database(self) -> str:
        if self.database_url is None:
            return f"sqlite:///{self.data_dir.resolve() / 'geoshot.db'}"
        scheme, _, rest = self.database_url.get_secret_value().partition("://")
        if scheme not in ("postgres", "postgresql", "postgresql+psycopg", "sqlite"):
            raise InputError("The database URL must look like postgresql://user:password@host/name.")
        return f"{'sqlite' if scheme == 'sqlite' else 'postgresql+psycopg'}://{rest}"

    def environment(self) -> dict[str, str]:
        """For a child process, so that no secret shows on its command line."""
        values = {name: value for name, value in self if value is not None}
        texts = {name: v.get_secret_value() if isinstance(v, SecretStr) else str(v) for name, v in values.items()}
        return os.environ | {PREFIX + name.upper(): text for name, text in texts.items()}


def load_settings(config: Path | None = None, **options: Any) -> Settings:
    in_file = read_json_object(config) if config else {}
    unshadowed = {name: value for name, value in in_file.items() if not os.environ.get(PREFIX + name.upper())}
    given = {name: value for name, value in options.items() if value is not None}
    return validated(Settings, unshadowed | given, "The settings")


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f'{path} must hold a JSON object, such as {{"name": "value"}}.')
    return content


def validated[Model: BaseModel](model: type[Model], values: dict[str, Any], source: str) -> Model:
    if unknown := sorted(values.keys() - model.model_fields.keys()):
        raise InputError(f"{source}: unknown key {unknown[0]!r}.{_suggestion(unknown[0], list(model.model_fields))}")
    try:
        return model(**values)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}".lstrip(": ") for e in error.errors())
        raise InputError(f"{source}: {problems}.") from None


def warn_of_mistyped_variables(options: set[str]) -> None:
    """No error, since another program may have set variables with our prefix."""
    known = [PREFIX + name.upper() for name in (*Settings.model_fields, *options)]
    for name in os.environ:
        if name.startswith(PREFIX) and name not in known:
            logger.warning("%s is no setting and has no effect.%s", name, _suggestion(name, known))


def _suggestion(typed: str, known: list[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(typed, known, 1))
