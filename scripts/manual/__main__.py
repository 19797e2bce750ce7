"""Write the generated pages: `make docs`."""

from pathlib import Path

from . import api, commands, metrics, options

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
PAGES = {"options.md": options, "commands.md": commands, "metrics.md": metrics, "api.md": api}
_NOTICE = "<!-- Generated from the code by `make docs`. -->\n\n"


def generate(name: str) -> str:
    return _NOTICE + PAGES[name].page()


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(generate(name))
