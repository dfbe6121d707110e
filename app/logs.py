"""Log lines as text or JSON, with the id of the request that they belong to."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from geoshot.app.terminal import as_text

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        request, message = request_id.get(), record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            line = {"time": time, "level": record.levelname, "logger": record.name, "message": message}
            extra = {"request_id": request, "exception": trace, **getattr(record, "fields", {})}
            return json.dumps(line | {name: value for name, value in extra.items() if value is not None})
        text = f"{time} {record.levelname:<7} {as_text(message)}" + (f" [{request}]" if request else "")
        return f"{text}\n{trace}" if trace else text


def set_up_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("geoshot").setLevel(logging.INFO)
