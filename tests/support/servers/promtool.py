"""Prometheus's own checker, unpacked from Debian's package. Installing that would start its service."""

import shutil
from pathlib import Path

from headrace.testing.servers.cache import cached, require, run_fetcher


def promtool() -> str:
    return shutil.which("promtool") or str(cached("promtool", _fetch) / "promtool")


def _fetch(directory: Path) -> None:
    # conda-forge's build of Prometheus leaves it out.
    apt = require("apt-get", install="promtool, which comes with Prometheus")
    work = directory / "work"
    (work / "lists" / "partial").mkdir(parents=True)
    # Lists of its own, so that it needs no root and works where the system's have been cleaned away.
    own = ["-o", f"Dir::State::Lists={work / 'lists'}", "-o", f"Dir::Cache={work}"]
    run_fetcher([apt, *own, "update"], cwd=work)
    # Since Debian 13 it is a package of its own.
    for package in ("prometheus", "promtool"):
        run_fetcher([apt, *own, "download", package], cwd=work)
        run_fetcher(["dpkg-deb", "--extract", *work.glob(f"{package}_*.deb"), work], cwd=work)
        if (program := work / "usr" / "bin" / "promtool").exists():
            break
    program.rename(directory / "promtool")
    shutil.rmtree(work)
