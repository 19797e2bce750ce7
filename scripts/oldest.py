"""Prints constraints that hold each of Headrace's dependencies at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirements in (project["dependencies"], *(extras[name] for name in extras.keys() - {"all", "dev"})):
    for requirement in requirements:
        [(name, version)] = re.findall(r"^([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        print(f"{name}=={version}")
