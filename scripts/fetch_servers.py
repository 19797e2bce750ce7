"""Fill the cache of servers, and fail here if one cannot be had."""

import sys

from headrace.testing import Kafka, Nats, Postgres, Pulsar, ServerUnavailable
from tests.support.servers.connect import Connect
from tests.support.servers.promtool import promtool
from tests.support.servers.registry import SchemaRegistry
from tests.support.servers.seaweedfs import SeaweedFS

try:
    for server in (Postgres, SeaweedFS, Nats, Kafka, SchemaRegistry, Pulsar):
        server(backend="process").fetch()
    Nats(version="2.14.5").fetch()  # The last that can change a stream's creation time.
    Connect(Kafka(backend="process"), {}).fetch()
    promtool()
except ServerUnavailable as error:
    sys.exit(str(error))
