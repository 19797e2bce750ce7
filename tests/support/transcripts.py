"""Follows a page as a reader would: in one shell, saving its files and comparing what it shows."""

import re
import shlex
import subprocess

from tests.support.manual import examples

TRANSCRIBED = ("README.md", "docs/tutorial.md")
INSTALL = "python3 -m venv .venv && . .venv/bin/activate && pip install --quiet ."
_END = "--- the end of a step ---"


def steps(page):
    """Each shell command, with the lines that the page shows after it."""
    found = []
    for example in examples(page):
        if example.language == "console":
            for prompt in re.split(r"^\$ ", example.text, flags=re.MULTILINE)[1:]:
                command, *shown = prompt.splitlines()
                found.append((command, shown))
        elif example.language != "sh":
            name = re.match(r"# (\S+)\n", example.text)[1]
            found.append((f"printf %s {shlex.quote(example.text)} > {name}", []))
    return found


def follow(page, folder, variables, *, installs):
    """Without `installs`, it leaves that step out, and the PATH must lead to Headrace."""
    taken = steps(page)
    assert taken[0][0] == INSTALL
    taken = taken if installs else taken[1:]
    script = "".join(f"{{ {command}\n}} || exit\necho '{_END}'\n" for command, _ in taken)
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    for (command, shown), output in zip(taken, done.stdout.split(_END)[:-1], strict=True):
        lines = iter(output.splitlines())
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, each) for each in lines), f"{command}\n{line}\n{output}"
