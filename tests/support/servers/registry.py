"""Apicurio Registry, through its Confluent-compatible API. It keeps schemas in memory, until it ends."""

import http.client
import shutil
from contextlib import closing
from pathlib import Path

from headrace.testing.servers import jvm
from headrace.testing.servers.cache import cached
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, Server

# Maven has the application but no runnable jar of it, so Quarkus assembles one. Later versions need more
# that Maven lacks.
VERSION = "2.3.1.Final"
_BUILD = ("compile", "jar:jar", "io.quarkus:quarkus-maven-plugin:2.7.6.Final:build")
_API = "/apis/ccompat/v6"
_POM = f"""<properties>
  <maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
</properties>
<dependencyManagement><dependencies><dependency>
  <groupId>io.apicurio</groupId><artifactId>apicurio-registry</artifactId><version>{VERSION}</version>
  <type>pom</type><scope>import</scope>
</dependency></dependencies></dependencyManagement>
<dependencies><dependency>
  <groupId>io.apicurio</groupId><artifactId>apicurio-registry-app</artifactId><version>{VERSION}</version>
  <exclusions><exclusion>
    <groupId>com.github.everit-org.json-schema</groupId><artifactId>*</artifactId>
  </exclusion><exclusion>
    <groupId>io.apicurio</groupId><artifactId>apicurio-common-app-components-config-index</artifactId>
  </exclusion></exclusions>
</dependency><dependency>
  <groupId>com.github.erosb</groupId><artifactId>everit-json-schema</artifactId><version>1.14.1</version>
</dependency></dependencies>"""
_SOURCES = {
    "resources/application.properties": jvm.properties(
        {
            "quarkus.index-dependency.app.group-id": "io.apicurio",
            "quarkus.index-dependency.app.artifact-id": "apicurio-registry-app",
            "%prod.quarkus.package.type": "fast-jar",
        }
    ),
    # In place of the excluded index, which lists the settings that can be changed while it runs.
    "java/headrace/NoDynamicSettings.java": """package headrace;
        import io.apicurio.common.apps.config.DynamicConfigPropertyList;
        public class NoDynamicSettings {
          @javax.enterprise.inject.Produces @javax.inject.Singleton
          DynamicConfigPropertyList none() { return new DynamicConfigPropertyList(java.util.List.of()); }
        }""",
}


class SchemaRegistry(Server):
    @property
    def url(self) -> str:
        return f"http://{self.address}{_API}"

    def _launch(self) -> Launch:
        settings = {"quarkus.http.host": HOST, "quarkus.http.port": self.port}
        jar = cached(f"apicurio-{VERSION}", _build) / "app" / "quarkus-run.jar"
        flags = [f"-D{name}={value}" for name, value in settings.items()]
        return Launch(command=[*jvm.command(), *flags, "-jar", str(jar)])

    def _probe(self) -> None:
        with closing(http.client.HTTPConnection(self.address, timeout=10)) as connection:
            connection.request("GET", f"{_API}/subjects")
            if (status := connection.getresponse().status) != 200:
                raise ConnectionError(f"HTTP {status}")


def _build(directory: Path) -> None:
    for name, text in _SOURCES.items():
        (path := directory / "src" / "main" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    jvm.maven(directory, _POM, _BUILD, packaging="jar")
    (directory / "target" / "quarkus-app").rename(directory / "app")
    shutil.rmtree(directory / "target")
