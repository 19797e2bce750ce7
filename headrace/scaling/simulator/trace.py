"""A load over time, read from CSV as people and spreadsheets save it."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.contracts.text import decode_text
from headrace_checkpoint import ConfigError

LONGEST_TRACE_S = 31 * 86400

_COLUMNS = ("seconds", "records_per_s")
_DELIMITERS = ",;\t|"
# By decimal mark. The other mark, a space or an apostrophe may group thousands.
_NUMBERS = {
    point: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d*)(?:[{point}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for point, group in (".,", ",.")
}


@dataclass(frozen=True, slots=True)
class Trace:
    """Pairs of a second and a rate. A rate holds until the next, and the last as long as the one before."""

    steps: Sequence[tuple[float, float]]

    @property
    def duration_s(self) -> int:
        (first_s, _), (before_s, _), (last_s, _) = self.steps[0], self.steps[-2], self.steps[-1]
        return math.ceil(last_s - first_s + last_s - before_s)

    @property
    def peak_per_s(self) -> float:
        return max(rate for _, rate in self.steps)

    def each_second(self) -> Iterator[float]:
        steps, index = self.steps, 0
        for second in range(self.duration_s):
            while index + 1 < len(steps) and steps[index + 1][0] <= steps[0][0] + second:
                index += 1
            yield steps[index][1]


class _Cell(NamedTuple):
    line: int
    column: str
    text: str

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"line {self.line}: {self.column} is {self.text[:40]!r}, {problem}")


def parse_trace(data: bytes) -> Trace:
    """Raises `ConfigError`, naming the line where there is one."""
    # Only digits matter, so a title may be in any encoding. NFKC folds the spaces that group thousands.
    delimiter, rows = _rows(unicodedata.normalize("NFKC", decode_text(data, errors="replace")))
    point = _decimal_mark([cell for row in rows for cell in row], delimiter)
    steps: list[tuple[float, float]] = []
    for when, rate in rows:
        step = _number(when, point), _number(rate, point)
        if steps and step[0] <= steps[-1][0]:
            raise when.error("which is no later than the row before. Sort the rows, one for each time.")
        steps.append(step)
    if len(steps) < 2:
        raise ConfigError("a trace needs at least two rows below its header, to say how long it lasts")
    trace = Trace(steps)
    if steps[-1][0] - steps[0][0] > LONGEST_TRACE_S:
        raise ConfigError("the trace spans more than 31 days. Shorten it, or check that it counts seconds.")
    return trace


def _rows(text: str) -> tuple[str, list[tuple[_Cell, _Cell]]]:
    """The delimiter, and the cells below the header, which a title may precede."""
    lines = text.split("\n")
    above = next((n for n, line in enumerate(lines) if all(c in _name(line) for c in _COLUMNS)), None)
    if above is None:
        raise ConfigError(
            f"no header names the columns {' and '.join(_COLUMNS)}. Save the trace as CSV, with the header "
            f"`{','.join(_COLUMNS)}`."
        )
    try:
        delimiter = csv.Sniffer().sniff(lines[above], _DELIMITERS).delimiter
        reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True)
        header = [_name(name.strip()) for name in next(reader)]
        rows = [(above + reader.line_num, row) for row in reader if _has_data(row)]
    except csv.Error as error:
        raise ConfigError(f"this is not CSV: {error}. Save the trace as CSV.") from None
    if any(header.count(column) != 1 for column in _COLUMNS):
        raise ConfigError(f"the header must name {' and '.join(_COLUMNS)} once each. Fix line {above + 1}.")
    return delimiter, [_cells(line, row, header) for line, row in rows]


def _name(text: str) -> str:
    return re.sub(r"[ _-]+", "_", text.lower())


def _has_data(row: Sequence[str]) -> bool:
    # A spreadsheet's #N/A is no comment.
    return any(map(str.strip, row)) and not re.match(r"\s*#(?![A-Z][A-Z/])", row[0])


def _cells(line: int, row: Sequence[str], header: Sequence[str]) -> tuple[_Cell, _Cell]:
    if any(map(str.strip, row[len(header) :])):
        raise ConfigError(f"line {line} has more values than the header. Quote numbers that hold a comma.")
    texts = dict(zip(header, row, strict=False))
    when, rate = (_Cell(line, column, texts.get(column, "").strip()) for column in _COLUMNS)
    return when, rate


def _decimal_mark(cells: Sequence[_Cell], delimiter: str) -> str:
    """The file's other numbers, or else its delimiter, may tell whether 1,234 is above a thousand."""
    for cell in cells:
        fitting = [point for point, number in _NUMBERS.items() if number.fullmatch(cell.text)]
        if len(fitting) == 1:
            return fitting[0]
    if delimiter != ",":
        for cell in cells:
            if re.fullmatch(r"\d+[.,]\d{3}", cell.text):
                raise cell.error(
                    "which could be thousands or a fraction. Save it without grouping or decimals."
                )
    return "."


def _number(cell: _Cell, point: str) -> float:
    digits = re.sub(rf"[^\d{point}eE+-]", "", cell.text).replace(",", ".")
    try:
        value = float(digits) if _NUMBERS[point].fullmatch(cell.text) else math.nan
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e15:
        raise cell.error(
            f"but a number from zero up, such as 1500 or 2{point}5, is expected. Fix or remove the row."
        )
    return value
