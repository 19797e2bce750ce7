"""Builds images with no registry, from this machine's programs and the launchers' cache.

Each keeps its programs, its user and its data directory where the official image does.

    python docker/images.py fetch    # fill the cache, which needs the network
    python docker/images.py build    # import headrace-local/{kafka,pulsar,nats,postgres,python}
"""

import hashlib
import io
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from headrace.testing import Kafka, Nats, Postgres, Pulsar
from headrace.testing.servers import kafka, nats, postgres, pulsar
from headrace.testing.servers.cache import cache_dir, cached, require, run_fetcher

ROOT = Path(__file__).resolve().parent.parent
_PATH = "/usr/local/bin:/usr/bin:/bin"
# Native code in jars and wheels expects these, and `ldd` cannot look inside them.
_LIBRARIES = (
    *("libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1"),
    *("libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"),
)


class Files:
    """An image's file system, as it is written to an archive."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._added = {Path("/")}

    def directory(self, path: Path | str, *, owner: int = 0, mode: int = 0o755) -> None:
        self._add(Path(path), tarfile.DIRTYPE, mode=mode, owner=owner)

    def text(self, path: str, text: str) -> None:
        self._add(Path(path), tarfile.REGTYPE, text.encode())

    def link(self, path: str, target: Path) -> None:
        self._add(Path(path), tarfile.SYMTYPE, target=str(target))

    def copy(self, source: Path, to: Path | str | None = None, *, without: Collection[str] = ()) -> None:
        """Copy a file or a tree, following links, and the libraries that its programs need."""
        target = Path(to or source)
        if source.is_dir():
            for child in sorted(source.iterdir()):
                if child.name not in without:
                    self.copy(child, target / child.name, without=without)
        elif source.is_file() and target not in self._added:
            content = source.read_bytes()
            # Python trusts its compiled files only while the source's time is the same.
            self._add(target, tarfile.REGTYPE, content, modified=int(source.stat().st_mtime))
            if content.startswith(b"\x7fELF"):
                for library in _libraries_of(source):
                    self.copy(library)

    def _add(
        self,
        path: Path,
        kind: bytes,
        content: bytes = b"",
        *,
        mode: int = 0o755,
        owner: int = 0,
        target: str = "",
        modified: int = 0,
    ) -> None:
        if path in self._added:
            return
        self.directory(path.parent)
        self._added.add(path)
        entry = tarfile.TarInfo(str(path.relative_to("/")))
        entry.type, entry.size, entry.linkname = kind, len(content), target
        entry.mode, entry.uid, entry.mtime = mode, owner, modified
        self._archive.addfile(entry, io.BytesIO(content))


def _libraries_of(program: Path) -> list[Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return [Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)]


def _which(program: str) -> Path:
    return Path(require(program, install=program)).resolve()


@contextmanager
def image(name: str, *settings: str, user: str = "") -> Iterator[Files]:
    """Import a shell, a few tools and whatever the caller adds. `user` is a name and an id, as `a:7`."""
    changes = [f"--change={setting}" for setting in (f"ENV PATH={_PATH}", *settings)]
    command = ["docker", "import", *changes, "-", f"headrace-local/{name}"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importer,
        tarfile.open(fileobj=importer.stdin, mode="w|", bufsize=1 << 16) as archive,
    ):
        files = Files(archive)
        files.directory("/tmp", mode=0o1777)
        users = [each.split(":") for each in ("root:0", "nobody:65534", user) if each]
        files.text("/etc/passwd", "".join(f"{who}:x:{id}:{id}::/:/bin/sh\n" for who, id in users))
        for tool in ("sh", "install", "mkdir", "rm"):
            files.copy(_which(tool), f"/bin/{tool}")
        (libc,) = (path for path in _libraries_of(_which("sh")) if path.name.startswith("libc."))
        for library in _LIBRARIES:
            files.copy(libc.with_name(library))
        yield files
    if importer.returncode:
        sys.exit(f"`docker import` of {name} exited with status {importer.returncode}")


def _add_java(files: Files) -> None:
    java = _which("java")
    for part in (java, java.parents[1] / "conf", java.parents[1] / "lib"):
        files.copy(part, without={"src.zip", "ct.sym", "classes_nocoops.jsa"})
    files.link("/usr/local/bin/java", java)


def build_kafka() -> None:
    with image("kafka", "USER appuser", user="appuser:1000") as files:
        _add_java(files)
        files.copy(cache_dir() / f"kafka-{kafka.VERSION}" / "lib", "/opt/kafka/libs")
        files.directory("/var/lib/kafka/data", owner=1000)


def build_pulsar() -> None:
    with image("pulsar", "USER 10000", "WORKDIR /pulsar", user="pulsar:10000") as files:
        _add_java(files)
        files.copy(cache_dir() / f"pulsar-{pulsar.VERSION}" / "lib", "/pulsar/lib")
        files.directory("/pulsar/data", owner=10000)


def build_nats() -> None:
    with image("nats") as files:
        files.copy(cache_dir() / f"nats-{nats.VERSION}" / "nats-server", "/usr/local/bin/nats-server")


def build_postgres() -> None:
    programs = postgres.installed_programs()
    with image("postgres", f"ENV PATH={_PATH}:{programs}", user="postgres:999") as files:
        for program in ("initdb", "postgres"):
            files.copy(programs / program)
        for module in ("dict_snowball.so", "plpgsql.so"):
            files.copy(programs.parent / "lib" / module)
        files.copy(Path("/usr/share/postgresql", programs.parent.name), without={"man"})
        files.copy(Path("/usr/share/zoneinfo"), without={"posix", "right"})
        files.directory("/var/lib/postgresql/data", owner=999, mode=0o700)


def build_python() -> None:
    """A base for the product's Dockerfile, in which pip finds what it needs without a network."""
    python = Path(sys.executable).resolve()
    with image("python", "ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels LANG=C.UTF-8") as files:
        files.copy(python)
        files.link("/usr/local/bin/python", python)
        library = Path(sysconfig.get_path("stdlib"))
        built_for = Path(sysconfig.get_config_var("LIBPL")).name
        files.copy(library, without={"site-packages", "test", "idlelib", "tkinter", built_for})
        files.copy(Path("/usr/share/python-wheels"))  # Where Debian's Python keeps pip.
        files.copy(_wheels(), "/wheels")
        # It stands for the Rust image too, whose compiler would have to be copied, and run a second time.
        files.copy(ROOT / "headrace_kernel/_native.abi3.so", "/_native.abi3.so")


def _wheels() -> Path:
    extras = re.findall(r"ARG EXTRAS=(.*)", (ROOT / "docker/Dockerfile").read_text())[0]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = [project["dependencies"], *(project["optional-dependencies"][each] for each in extras.split(","))]
    inputs = [sys.version, needs, (ROOT / "constraints.txt").read_text()]

    def fetch(directory: Path) -> None:
        wanted = ["--constraint", "constraints.txt", f".[{extras}]", "hatchling"]
        command: list[str | Path] = [sys.executable, "-m", "pip", "wheel", "--wheel-dir", directory, *wanted]
        run_fetcher(command, cwd=ROOT, env={"HEADRACE_KERNEL": "off"})
        for own in directory.glob("headrace-*"):
            own.unlink()

    return cached(f"wheels-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}", fetch)


def main(verb: str) -> None:
    if verb == "fetch":
        for server in (Kafka, Pulsar, Nats, Postgres):
            server(backend="process").fetch()
        _wheels()
    elif verb == "build":
        with ThreadPoolExecutor(3) as pool:
            builds = (build_pulsar, build_python, build_kafka, build_postgres, build_nats)
            for started in [pool.submit(build) for build in builds]:
                started.result()
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
