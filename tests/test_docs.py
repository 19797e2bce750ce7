"""The manual stays true. `integration_tests/manual` runs its examples."""

import re

import pytest

from scripts.manual import __main__ as generated
from tests.support.manual import PAGES, ROOT


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", generated.PAGES)
def test_a_generated_page_is_current(name):
    assert (generated.FOLDER / name).read_text() == generated.generate(name), "run `make docs`"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = ROOT / page
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in readme] == []


@pytest.mark.parametrize("page", ["docs/explanation/architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_a_page_names_exist(page):
    paths = re.findall(r"`(\w+/[\w/]+(?:\.\w+)?)`", (ROOT / page).read_text())
    assert paths
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []
