"""The user's own modules, which pickles refer to by name and other machines do not have.

They travel as source and stay in memory. Ray's `working_dir` would store the whole folder in the cluster, the
config file included, and pickling them by value fails on a lock or a connection among their globals.
"""

import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_PYTHONS_OWN = f"{sysconfig.get_path('stdlib')}/"


class Module(NamedTuple):
    """`folders` are a package's. A folder with no `__init__.py` is a package with no `file`."""

    file: str | None
    source: bytes
    folders: list[str] | None


def own_modules() -> dict[str, Module]:
    """Those that this process has imported, and that are neither installed nor Python's nor ours. Blocks."""
    found: dict[str, Module] = {}
    loaded = sys.modules.copy()
    for name, module in loaded.items():
        # A lazy module would import more if it were asked for an attribute.
        attributes = vars(module) if type(module) is ModuleType else {}
        file, folders = attributes.get("__file__"), attributes.get("__path__")
        if attributes.get("__name__") == name and _is_own(name, file):
            with suppress(OSError):
                found[name] = Module(file, Path(str(file)).read_bytes(), folders and list(folders))
    for name in list(found):
        while (name := name.rpartition(".")[0]) and name not in found:
            if getattr(parent := loaded.get(name), "__file__", None) is None:
                found[name] = Module(None, b"", list(getattr(parent, "__path__", ())))
    return found


def _is_own(name: str, file: object) -> bool:
    top = name.partition(".")[0]
    if top == "__main__" or top.partition("_")[0] == "headrace":  # The first is pickled by value.
        return False
    if not isinstance(file, str) or not file.endswith(".py") or file.startswith(_PYTHONS_OWN):
        return False
    return "/site-packages/" not in file and "/dist-packages/" not in file


class Importer(MetaPathFinder):
    """Put first in `sys.meta_path`, so that a node's older copy is never run.

    Paths stay the supervisor's, so a node that has the same folders finds the files beside a module.
    """

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules = modules

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (module := self._modules.get(name)) is None:
            return None
        spec = ModuleSpec(name, _Loader(module) if module.file else None, origin=module.file)
        spec.submodule_search_locations, spec.has_location = module.folders, module.file is not None
        return spec


class _Loader(SourceLoader):
    def __init__(self, module: Module) -> None:
        self._module = module

    def get_filename(self, fullname: str) -> str:
        return str(self._module.file)

    def get_data(self, path: str) -> bytes:
        return self._module.source if path == self._module.file else Path(path).read_bytes()
