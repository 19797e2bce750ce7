"""The figures of all runs, as the terminal and the page of evidence show them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from chaos.results import Result

_FIGURES = re.compile(r"(?s)(<!-- make chaos -->\n).*?(<!-- end -->)")
_HEADS = ("runs", "faults", "records", "named as lost", "wrong", "failed runs")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown, with all but the first column to the right."""
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)], *rows]
    cells = ([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def by_route(results: Sequence[Result]) -> str:
    return table(["route", *_HEADS], [*_rows(results, lambda result: result.route), _row("all", results)])


def by_fault(results: Sequence[Result]) -> str:
    struck = sum((Counter(result.struck) for result in results if result.verdict), Counter[str]())
    return table(["fault", "struck"], sorted(struck.items()))


def figures(results: Sequence[Result]) -> str:
    """Each run counts once for its broker, and once for its sink."""
    rows = [
        _row("**all**", results),
        *_rows(results, lambda result: f"from `{result.route.partition('-')[0]}`"),
        *_rows(results, lambda result: f"to `{re.sub(r'^.*[+]|^[^-]*-', '', result.route)}`"),
        _row("with the kernel", [result for result in results if result.has_kernel]),
    ]
    commits = list(dict.fromkeys(result.commit for result in results))
    latest = sum(result.faults for result in results if result.commit == commits[-1])
    where = f"Commits: {len(commits)}. The latest, `{commits[-1]}`, has had {latest:,} of the faults."
    failures = "".join(
        f"\n- `{result.route}`, seed {result.seed}, failed. {result.cause or 'It is not explained yet.'}"
        for result in results
        if result.problems()
    )
    return f"{table(['', *_HEADS], rows)}\n\n{where}\n{failures}".rstrip() + "\n"


def rewrite(page: Path, results: Sequence[Result]) -> None:
    page.write_text(_FIGURES.sub(lambda match: match[1] + figures(results) + match[2], page.read_text()))


def _rows(results: Sequence[Result], name_of: Callable[[Result], str]) -> list[list[object]]:
    names = sorted(set(map(name_of, results)))
    return [_row(name, [result for result in results if name_of(result) == name]) for name in names]


def _row(name: str, results: Sequence[Result]) -> list[object]:
    verdicts = [result.verdict for result in results if result.verdict]
    return [
        name,
        len(results),
        sum(result.faults for result in results),
        sum(result.records for result in results),
        sum(verdict.named for verdict in verdicts),
        sum(sum(verdict.findings.values()) for verdict in verdicts),
        sum(bool(result.problems()) for result in results),
    ]
