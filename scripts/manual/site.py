"""A MkDocs hook. The site is laid out as the repository is, so one relative link serves both."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
_PROJECT = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")


def on_config(config: Any) -> None:
    sections = [
        {folder.capitalize(): sorted(map(_name, (ROOT / "docs" / folder).glob("*.md")))}
        for folder in ("guides", "reference", "explanation")
    ]
    config.nav = [_PROJECT[0], "docs/tutorial.md", *sections, {"The project": list(_PROJECT[1:])}]


def on_files(files: Files, config: Any) -> Files:
    pages = [*(ROOT / name for name in _PROJECT), *(ROOT / "docs").rglob("*.md")]
    linked = {path for page in pages for link in _LINK.findall(page.read_text()) if (path := _at(page, link))}
    folders = {path: _contents(path) for path in linked if path.is_dir()}
    copied = {*pages, *linked, *(path for contents in folders.values() for path in contents)} - {*folders}
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    ours = [File(_name(path), str(ROOT), config.site_dir, config.use_directory_urls) for path in copied]
    listings = [
        File.generated(config, f"{_name(folder)}/files.md", content=_listing(folder, contents))
        for folder, contents in folders.items()
    ]
    return Files([*of_theme, *ours, *listings])


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def lead(link: re.Match[str]) -> str:
        path = _at(ROOT / page.file.src_uri, link[0])
        return f"{link[0].rstrip('/')}/files.md" if path and path.is_dir() else link[0]

    return _LINK.sub(lead, markdown)


def _at(page: Path, link: str) -> Path | None:
    """None for a broken link, which MkDocs then reports."""
    path = Path(os.path.normpath(page.parent / link))
    return path if path.exists() and path.is_relative_to(ROOT) else None


def _contents(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in found if not re.search(r"/\.|__pycache__|\.egg-info", _name(path)))


def _listing(folder: Path, contents: list[Path]) -> str:
    names = [path.relative_to(folder).as_posix() for path in contents]
    return f"# {_name(folder)}\n\n" + "".join(f"- [`{name}`]({name})\n" for name in names)


def _name(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()
