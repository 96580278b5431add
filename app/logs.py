"""One format for the log of every process: text on a terminal, and otherwise a JSON object on each line."""

import json
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from app.errors import NightschoolError
from app.settings import Settings
from app.stray_output import divert_stray_output

REQUESTS = "app.requests"  # the logger with a line for each request

# Fields for every line of the present request or night.
log_context: ContextVar[Mapping[str, object]] = ContextVar("log_context")

log = logging.getLogger(__name__)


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
        return json.dumps(line, default=str)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        context = "".join(f" {name}={value}" for name, value in log_context.get({}).items())
        return f"{self.formatTime(record)} {record.levelname} {record.name}{context}: {record.message}"


def configure_logging(settings: Settings) -> None:
    """Call this once in a process, before it imports the large libraries."""
    as_text = sys.stderr.isatty() if settings.log_format == "auto" else settings.log_format == "text"
    handler = logging.StreamHandler(sys.stderr if as_text else divert_stray_output())
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("app", "worker"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger(REQUESTS).setLevel(logging.WARNING if as_text else logging.INFO)
    if not as_text:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = os.environ["TQDM_DISABLE"] = "1"
        logging.raiseExceptions = False  # or a failure to write the log would be logged, without end
        _log_uncaught_errors()


def _log_uncaught_errors() -> None:
    """So that a traceback is one entry, and not one for each of its lines."""
    sys.excepthook = lambda _kind, error, _traceback: log.critical("The process failed", exc_info=error)
    sys.unraisablehook = lambda ignored: log.error("An error was ignored", exc_info=ignored.exc_value)

    def log_thread(ended: threading.ExceptHookArgs) -> None:
        if ended.exc_type is not SystemExit:
            log.error("Thread %s failed", threading.current_thread().name, exc_info=ended.exc_value)

    threading.excepthook = log_thread


@contextmanager
def service_log(settings: Settings) -> Iterator[None]:
    """Start the log. An error that users can mend becomes its last line, and the exit code 1."""
    configure_logging(settings)
    try:
        yield
    except (NightschoolError, OSError) as error:
        log.error("%s", error)
        raise SystemExit(1) from None
