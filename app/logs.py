"""One format for the log of every process: text on a terminal, and otherwise a JSON object on each line."""

import json
import logging
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

from app.settings import Settings

REQUESTS = "app.requests"  # the logger with a line for each request

# Fields for every line of the present request or night.
log_context: ContextVar[Mapping[str, object]] = ContextVar("log_context")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **log_context.get({}),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        context = "".join(f" {name}={value}" for name, value in log_context.get({}).items())
        return f"{self.formatTime(record)} {record.levelname} {record.name}{context}: {record.message}"


def configure_logging(settings: Settings) -> None:
    as_text = sys.stderr.isatty() if settings.log_format == "auto" else settings.log_format == "text"
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for package in ("app", "worker"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger(REQUESTS).setLevel(logging.WARNING if as_text else logging.INFO)
