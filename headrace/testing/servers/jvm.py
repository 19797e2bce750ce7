"""Java servers: their jars, fetched with Maven, and the command that runs them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from headrace.testing.servers.cache import cached, require, run_fetcher

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>headrace</groupId><artifactId>server</artifactId><version>1</version>
  <packaging>{packaging}</packaging>
  {dependencies}
</project>
"""

# Some poms name further repositories, which are slow or gone and hold nothing that is needed.
_SETTINGS = """<settings><mirrors><mirror>
  <id>central-only</id><mirrorOf>*,!central</mirrorOf><url>file:///nonexistent</url><blocked>true</blocked>
</mirror></mirrors></settings>
"""

_FLAGS = (
    # The cores belong to the code under test: no optimising compiler and no concurrent collector.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Xms256m",
    "-Xmx768m",
    "-Djava.net.preferIPv4Stack=true",
)


def command() -> list[str]:
    return [require("java", install="Java 17 or later (Debian: default-jre-headless)"), *_FLAGS]


def java(name: str, dependencies: str) -> list[str]:
    """Return a command, less its main class, whose class path holds the pom fragment `dependencies`."""

    def fetch(directory: Path) -> None:
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
        maven(directory, dependencies, goal)

    return [*command(), "-cp", str(cached(name, fetch) / "lib" / "*")]


def java_of_image(jars: str) -> list[str]:
    """The same, for an image that has Java on its PATH and the server's jars in the directory `jars`."""
    return ["java", *_FLAGS, "-cp", f"{jars}/*"]


def maven(directory: Path, dependencies: str, goals: Sequence[str], *, packaging: str = "pom") -> None:
    program = require("mvn", install="Maven (Debian: maven)")
    (directory / "pom.xml").write_text(_POM.format(dependencies=dependencies, packaging=packaging))
    (directory / "settings.xml").write_text(_SETTINGS)
    # As global settings, so that a mirror or proxy in the user's own still applies.
    options = ["--batch-mode", "--no-transfer-progress", "--global-settings", "settings.xml"]
    run_fetcher([program, *options, *goals], cwd=directory)


def properties(settings: Mapping[str, object]) -> str:
    return "".join(f"{key}={value}\n" for key, value in settings.items())
