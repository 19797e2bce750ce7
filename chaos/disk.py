"""A file system that can really fill up: a tmpfs, in a mount namespace that ends with the run."""

import errno
import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_SIZE_BYTES = 4 << 30
_BLOCK_BYTES = 4096


@functools.cache
def namespace() -> list[str]:
    """What to put before a command so that it may mount. Empty where nobody may."""
    prefix = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    with tempfile.TemporaryDirectory() as folder:
        trial = [*prefix, "mount", "-t", "tmpfs", "tmpfs", folder]
        works = shutil.which("unshare") and subprocess.run(trial, capture_output=True).returncode == 0
    return prefix if works else []


class Disk:
    """A temporary folder. Only in a `namespace` is it a file system of its own, which can be filled."""

    def __init__(self, stack: ExitStack, *, can_fill: bool) -> None:
        self.can_fill = can_fill
        self.path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-chaos-")))
        if can_fill:
            self._mount(f"size={_SIZE_BYTES}")
            stack.callback(lambda: subprocess.run(["umount", "--lazy", self.path], check=True))
        self.path.chmod(0o755)  # PostgreSQL may run as another user.

    @contextmanager
    def full(self) -> Iterator[None]:
        ballast = self.path / "ballast"
        # It cannot shrink below what it holds, and that is growing.
        self._mount(f"remount,size={shutil.disk_usage(self.path).used + (16 << 20)}")
        try:
            with ballast.open("wb", buffering=0) as file:
                try:
                    while True:
                        file.write(bytes(_BLOCK_BYTES))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            yield
        finally:
            self._mount(f"remount,size={_SIZE_BYTES}")
            ballast.unlink()

    def _mount(self, options: str) -> None:
        command = ["mount", "--options-mode=ignore", "-t", "tmpfs", "-o", options, "tmpfs", str(self.path)]
        subprocess.run(command, check=True)
