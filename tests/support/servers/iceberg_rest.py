"""Apache Iceberg's own REST catalog, over a JDBC catalog in SQLite and a warehouse in its folder."""

import http.client
from contextlib import closing

from headrace.testing.servers import jvm
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, Server

VERSION = "1.10.1"
# What a JDBC catalog needs for a warehouse on the local disk.
CATALOG_ARTIFACTS = (
    "org.apache.hadoop:hadoop-client-api:3.4.1",
    "org.apache.hadoop:hadoop-client-runtime:3.4.1",
    "org.xerial:sqlite-jdbc:3.50.3.0",
    "commons-logging:commons-logging:1.2",
)
_ARTIFACTS = (
    f"org.apache.iceberg:iceberg-core:{VERSION}",
    f"org.apache.iceberg:iceberg-core:{VERSION}:tests",  # The servlet is published only there.
    "org.eclipse.jetty:jetty-server:11.0.26",
    "org.eclipse.jetty:jetty-servlet:11.0.26",
    "org.slf4j:slf4j-simple:2.0.17",
    *CATALOG_ARTIFACTS,
)
_MAIN = """
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.Map;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;

public class Rest {
  public static void main(String[] arguments) throws Exception {
    var catalog = new JdbcCatalog();
    catalog.setConf(new org.apache.hadoop.conf.Configuration());
    var warehouse = "file://" + Path.of("warehouse").toAbsolutePath();
    var settings = Map.of("uri", "jdbc:sqlite:catalog.db", "warehouse", warehouse, "clients", "1");
    catalog.initialize("lake", settings);
    var context = new ServletContextHandler();
    context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
    var server = new Server(new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1])));
    server.setHandler(context);
    server.start();
    server.join();
  }
}
"""


def dependencies(artifacts: tuple[str, ...]) -> str:
    """The pom fragment for these Maven coordinates."""
    tags = ("groupId", "artifactId", "version", "classifier")
    listed = (
        "".join(f"<{tag}>{part}</{tag}>" for tag, part in zip(tags, artifact.split(":"), strict=False))
        for artifact in artifacts
    )
    return f"<dependencies>{''.join(f'<dependency>{each}</dependency>' for each in listed)}</dependencies>"


class RestCatalog(Server):
    def _launch(self) -> Launch:
        java = jvm.java(f"iceberg-rest-{VERSION}", dependencies(_ARTIFACTS))
        return Launch(files={"Rest.java": _MAIN}, command=[*java, "Rest.java", HOST, str(self.port)])

    def _probe(self) -> None:
        with closing(http.client.HTTPConnection(self.address, timeout=10)) as connection:
            connection.request("GET", "/v1/namespaces")
            if (status := connection.getresponse().status) != 200:
                raise ConnectionError(f"HTTP {status}")
