"""Fill the cache of servers, and fail here if one cannot be had."""

import sys

from headrace.testing import Kafka, Nats, Postgres, Pulsar, ServerUnavailable

try:
    for server in (Postgres, Nats, Kafka, Pulsar):
        server().fetch()
except ServerUnavailable as error:
    sys.exit(str(error))
