"""Log lines as text or JSON, with the id of the request that they belong to, and with no key or password."""

import json
import logging
import os
import re
import sys
import threading
from contextvars import ContextVar
from datetime import UTC, datetime

from pydantic import SecretStr

from geoshot.app.process.terminal import as_text

logger = logging.getLogger(__name__)

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

# Nothing logs these on purpose. But a caller may put a key in a path, and a library a URL in its error.
_KEY = r"gs_[\w-]{43}"
_URL_PASSWORD = r"(?<=://)[^\s/:]*:[^\s/]*(?=@)"


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, admin_key: SecretStr | None) -> None:
        super().__init__()
        self._as_json = as_json
        chosen_key = [re.escape(admin_key.get_secret_value())] if admin_key else []
        self._secrets = re.compile("|".join([*chosen_key, _KEY, _URL_PASSWORD]))

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
            **getattr(record, "fields", {}),
        }
        line = {name: self._masked(value) for name, value in fields.items() if value is not None}
        if self._as_json:
            return json.dumps(line)
        text = f"{line['time']} {line['level']:<7} {as_text(str(line['message']))}"
        if "request_id" in line:
            text += f" [{line['request_id']}]"
        if "exception" in line:
            text += f"\n{line['exception']}"
        return text

    def _masked(self, value: object) -> object:
        return self._secrets.sub("***", value) if isinstance(value, str) else value


def set_up_logging(log_format: str, admin_key: SecretStr | None = None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json", admin_key))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("geoshot").setLevel(logging.INFO)
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # Finding none, it would print in its own format.
    if log_format == "json":
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        logging.captureWarnings(True)
        sys.excepthook = lambda _, error, __: logger.critical("The process failed", exc_info=error)
        threading.excepthook = lambda failure: logger.error("A thread failed", exc_info=failure.exc_value)
