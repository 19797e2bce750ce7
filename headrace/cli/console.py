"""Standard error: log lines, and on a terminal one live line below them."""

import logging
import os
import sys
from collections.abc import Iterable

from headrace.contracts import Option

LOG_LEVEL = Option(
    "log_level",
    "How much to log: debug, info, warning or error.",
    Option.choice("debug", "info", "warning", "error"),
    "info",
)

_ERASE_LINE = "\r\x1b[K"


class Console(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._live = ""
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def install(self, level: str, client_loggers: Iterable[str]) -> None:
        logging.root.addHandler(self)
        logging.getLogger("headrace").setLevel(level.upper())
        for name in client_loggers:
            # Never at debug, where clients log whole requests.
            logging.getLogger(name).setLevel(logging.INFO if level == "debug" else logging.CRITICAL)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)

    def show(self, line: str) -> None:
        """Replace the live line. An empty one removes it."""
        if self.is_terminal:
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            self._live = line[: columns - 1]  # A line that wraps could not be erased.
            self._write("")

    def _write(self, text: str) -> None:
        sys.stderr.write(f"{_ERASE_LINE}{text}{self._live}" if self.is_terminal else text)
        sys.stderr.flush()
