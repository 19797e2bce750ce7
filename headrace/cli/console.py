"""Standard error: log lines, and on a terminal one live line below them."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from headrace.contracts import Option

from .output import paragraph, printable, timestamp

LOG_LEVEL = Option(
    "log_level",
    "How much to log: debug, info, warning or error.",
    Option.choice("debug", "info", "warning", "error"),
    "info",
)
LOG_FORMAT = Option(
    "log_format", "How to log: text, or json for one object a line.", Option.choice("text", "json"), "text"
)

_ERASE_LINE = "\r\x1b[K"


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        return paragraph(super().format(record))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "at": timestamp(record.created, "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        # A record from a pipeline's process brings its traceback as text.
        if trace := self.formatException(record.exc_info) if record.exc_info else record.exc_text:
            fields["traceback"] = trace
        return json.dumps(fields)


class Console(logging.Handler):
    def __init__(self, level: str, *, as_json: bool = False) -> None:
        super().__init__()
        self.as_json = as_json
        self.is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not as_json
        self._level_name = level
        self._live = ""
        self.setFormatter(_Json() if as_json else _Text())

    @contextmanager
    def installed(self) -> Iterator[None]:
        ours = logging.getLogger("headrace")
        earlier = ours.level
        logging.root.addHandler(self)
        logging.captureWarnings(self.as_json)
        ours.setLevel(self._level_name.upper())
        try:
            yield
        finally:
            ours.setLevel(earlier)
            logging.captureWarnings(False)
            logging.root.removeHandler(self)

    def quieten(self, client_loggers: Iterable[str]) -> None:
        for name in client_loggers:
            # Never at debug, where clients log whole requests.
            logging.getLogger(name).setLevel(
                logging.INFO if self._level_name == "debug" else logging.CRITICAL
            )

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)

    def show(self, line: str) -> None:
        """Replace the live line. An empty one removes it."""
        if self.is_terminal:
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            self._live = printable(line)[: columns - 1]  # A line that wraps could not be erased.
            self._write("")

    def _write(self, text: str) -> None:
        sys.stderr.write(f"{_ERASE_LINE}{text}{self._live}" if self.is_terminal else text)
        sys.stderr.flush()
