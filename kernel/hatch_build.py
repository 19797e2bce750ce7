"""Adds the kernel to a build that finds cargo. HEADRACE_KERNEL=off leaves it out, and =on insists on it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_MODULE = "headrace_kernel/_native.abi3.so"


class NotBuilt(Exception):
    pass


def build(folder: Path) -> Path:
    """Compile the crate in `folder`, and return its library."""
    if sys.platform not in ("linux", "darwin") or sys.implementation.name != "cpython":
        raise NotBuilt("it is for CPython on Linux and macOS")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise NotBuilt("a free-threaded Python has no stable ABI")
    if (cargo := shutil.which("cargo")) is None:
        raise NotBuilt("cargo is not on the PATH")
    command = [cargo, "rustc", "--release", "--lib", "--crate-type=cdylib"]
    command += ["--message-format=json-render-diagnostics"]
    if sys.platform == "darwin":  # The interpreter's symbols are there only once it loads the library.
        command += ["--", "-Clink-arg=-undefined", "-Clink-arg=dynamic_lookup"]
    variables = os.environ | {"PYO3_BUILD_EXTENSION_MODULE": "1", "PYO3_NO_PYTHON": "1"}
    done = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise NotBuilt("cargo failed, as shown above")
    messages = map(json.loads, done.stdout.splitlines())
    return Path([each for each in messages if each["reason"] == "compiler-artifact"][-1]["filenames"][0])


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root, wanted = Path(self.root), os.environ.get("HEADRACE_KERNEL", "").strip().lower()
        if version == "editable":
            # One of older sources must not stay, and one that is running must not be overwritten.
            (root / _MODULE).unlink(missing_ok=True)
        if wanted in ("off", "0", "false", "no"):
            return
        try:
            library = build(root / "kernel")
        except NotBuilt as reason:
            if wanted in ("on", "1", "true", "yes"):
                raise RuntimeError(
                    f"HEADRACE_KERNEL is on, and the kernel cannot be built: {reason}"
                ) from None
            self.app.display_warning(f"Building Headrace without its kernel: {reason}.")
            return
        if version == "editable":
            shutil.copy(library, root / _MODULE)
        else:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(library)] = _MODULE
            build_data |= {"pure_python": False, "tag": f"cp311-abi3-{platform}"}
