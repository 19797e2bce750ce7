"""The manual stays true."""

import ast
import asyncio
import inspect
import re
import runpy
from pathlib import Path

import pytest

from tests.support import Store

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Per example of the library's page, a query and what it must find afterwards.
OUTCOMES = [
    ("SELECT * FROM bills", [("ada", 250), ("bob", -1)]),
    ("SELECT customer, euros FROM sales", [("Ada", 2.5)]),
    ("SELECT count(*) FROM headrace_ingests WHERE ingest = 'orders'", [(1,)]),
]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)


@pytest.mark.parametrize(("example", "outcome"), list(zip(EXAMPLES, OUTCOMES, strict=True)), ids=range(3))
def test_the_librarys_examples_run(example, outcome, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("orders").mkdir()
    Path("orders/a.ndjson").write_text(
        '{"customer": "ada", "cents": 250}\n{"customer": "bob", "cents": -1}\n'
    )
    store = Store("sqlite:///shop.db")
    store.execute("CREATE TABLE bills (customer, cents)")
    code = compile(example, "library.md", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(result := eval(code, {"SOURCE": "ndjson:///orders", "__name__": "__main__"})):
        asyncio.run(result)
    assert store.execute(outcome[0]) == outcome[1]


def test_the_option_reference_is_current():
    page = runpy.run_path(str(ROOT / "scripts/options_page.py"))["page"]()
    assert (ROOT / "docs/options.md").read_text() == page, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
