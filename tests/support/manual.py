"""The pages of the manual, and the examples in them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [
    str(path.relative_to(ROOT)) for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")))
]


class Example(NamedTuple):
    """`name` counts within a page and a language, as in `docs/guides/write-a-consumer.md:python:0`."""

    name: str
    language: str
    text: str

    def commands(self):
        """The words of each line. In a `console` block, those of each prompt."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def examples(*pages):
    """A `text` block is output, a diagram or a grammar. Every other one is an example."""
    found = []
    for page in pages or PAGES:
        blocks = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
        for index, (language, text) in enumerate(blocks):
            if language != "text":
                number = [earlier for earlier, _ in blocks[:index]].count(language)
                found.append(Example(f"{page}:{language}:{number}", language, text))
    return found


def example(name):
    [found] = [each for each in examples(name.partition(":")[0]) if each.name == name]
    return found
