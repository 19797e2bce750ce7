"""Apache Pulsar in standalone mode: a broker and a bookie in one process."""

import contextlib
import http.client
import json
import os
import queue
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from headrace.testing.servers import jvm
from headrace.testing.servers.broker import CALL_TIMEOUT_S, Broker, Headers, Message, chunks
from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, BackendName, Product, free_port, fresh_name

VERSION = "4.2.4"
_DEPENDENCIES = f"""<dependencyManagement><dependencies><dependency>
  <groupId>org.apache.pulsar</groupId><artifactId>pulsar</artifactId><version>{VERSION}</version>
  <type>pom</type><scope>import</scope>
</dependency></dependencies></dependencyManagement>
<dependencies><dependency>
  <groupId>org.apache.pulsar</groupId><artifactId>pulsar-broker</artifactId><version>{VERSION}</version>
  <exclusions><exclusion>
    <groupId>org.apache.pulsar</groupId><artifactId>jetcd-core-shaded</artifactId>
  </exclusion></exclusions>
</dependency></dependencies>"""
_OPENED = (
    "java.base/java.io",
    "java.base/java.nio",
    "java.base/java.util.zip",
    "java.base/jdk.internal.misc",
    "java.base/jdk.internal.platform",
    "java.base/sun.net",
    "java.base/sun.nio.ch",
    "java.management/sun.management",
    "jdk.management/com.sun.management.internal",
)
_OPENS = [f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED]
_NAMESPACE = "public/default"
_TOPICS = f"persistent/{_NAMESPACE}"


def java() -> list[str]:
    """Return a command, less its main class, that has Pulsar's broker and Java client on its class path."""
    return [*jvm.java(f"pulsar-{VERSION}", _DEPENDENCIES), *_OPENS]


class Pulsar(Broker):
    """Topics live in `public/default`, which keeps messages whether or not anyone has subscribed."""

    scheme = "pulsar"
    _product = Product(
        name="pulsar",
        scheme=scheme,
        client="pulsar",
        image=f"apachepulsar/pulsar:{VERSION}",
        default_port=6650,
    )
    _url_options = frozenset({"admin_url"})

    def __init__(
        self,
        *,
        backend: BackendName | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        """`settings` are added to the broker's configuration."""
        super().__init__(backend=backend)
        self._settings = settings or {}
        self._admin_port = free_port()
        self._bookie_port = free_port()
        self.admin_url = f"http://{HOST}:{self._admin_port}"
        if self._given:
            self.admin_url = self._given.query.get("admin_url", "")
            if settings:
                raise ServerUnavailable(
                    'a given Pulsar takes no settings. Pass backend="container" or "process".'
                )
            if not self.admin_url.startswith("http://") or "@" in self.admin_url:
                raise ServerUnavailable(
                    "the URL given for Pulsar needs the plain address of its admin API, "
                    "as in pulsar://localhost:6650?admin_url=http://localhost:8080"
                )
        self._lock = threading.Lock()
        self._client: Any = None
        self._producers: dict[tuple[str, str], Any] = {}

    def start(self) -> None:
        # The client would reconnect by itself, but only after a back-off that grew while the broker was down.
        self._disconnect()
        is_new = self._backend is None and self.backend != "url"
        super().start()
        if is_new:
            # On a busy machine, a new JVM takes longer to load its first topic than clients wait.
            topic = self.create_topic(partitions=0)
            self._admin("GET", f"{_TOPICS}/{topic}/stats")
            self.delete_topic(topic)

    def stop(self) -> None:
        try:
            super().stop()
        finally:
            self._disconnect()  # Afterwards, since a paused broker would keep it waiting.

    def create_topic(self, name: str | None = None, *, partitions: int = 1) -> str:
        """`partitions=0` makes a plain topic, which Pulsar tells apart from one with a single partition."""
        topic = name or fresh_name("topic")
        if partitions:
            self._admin("PUT", f"{_TOPICS}/{topic}/partitions", partitions)
        else:
            self._admin("PUT", f"{_TOPICS}/{topic}")
        return topic

    def delete_topic(self, topic: str) -> None:
        parts = self._parts(topic)
        # A producer left open would reconnect, and so create the topic again.
        with self._lock:
            for key in [key for key in self._producers if key[0] in parts]:
                self._producers.pop(key).close()
        self._admin("DELETE", f"{_TOPICS}/{topic}{'' if parts == [topic] else '/partitions'}?force=true")

    def add_partitions(self, topic: str, total: int) -> None:
        self._admin("POST", f"{_TOPICS}/{topic}/partitions", total)

    def topics(self) -> set[str]:
        listed = self._admin("GET", _TOPICS) + self._admin("GET", f"{_TOPICS}/partitioned")
        names = {re.sub(r"-partition-\d+$", "", name.rpartition("/")[2]) for name in listed}
        return {name for name in names if not name.startswith("__")}

    def produce(
        self,
        topic: str,
        values: Iterable[bytes | None],
        *,
        keys: Iterable[bytes | None] | None = None,
        headers: Iterable[Headers] | None = None,
        partition: int | None = None,
        **settings: Any,
    ) -> None:
        """As `Broker.produce`, in batched entries. Keys must be UTF-8. `settings` are `create_producer`'s."""
        producers = [self.producer(part, **settings) for part in self._parts(topic)]
        for chunk in chunks(values, keys, partition, len(producers), headers):
            _send(producers, chunk)

    def producer(self, part: str, **settings: Any) -> Any:
        """Return pulsar-client's producer for a plain topic or one partition. The server closes it."""
        import pulsar

        with self._lock:
            if self._client is None:
                # The default logger writes to standard output.
                quiet = pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull)
                self._client = pulsar.Client(f"pulsar://{self.address}", logger=quiet, **self._login())
            if (key := (part, repr(settings))) not in self._producers:
                defaults = {
                    "batching_enabled": True,
                    "max_pending_messages": 0,  # `chunks` bounds what is in flight.
                    "send_timeout_millis": CALL_TIMEOUT_S * 500,
                }
                self._producers[key] = self._client.create_producer(part, **{**defaults, **settings})
            return self._producers[key]

    def backlog(self, topic: str, subscription: str) -> int:
        """Count entries, as Pulsar does: a batch of messages is one."""
        total = 0
        for part in self._parts(topic):
            stats = self._admin("GET", f"{_TOPICS}/{part}/stats?getPreciseBacklog=true")
            if subscription in stats["subscriptions"]:
                total += stats["subscriptions"][subscription]["msgBacklog"]
            else:
                total += self._admin("GET", f"{_TOPICS}/{part}/internalStats")["numberOfEntries"]
        return total

    def subscriptions(self, topic: str) -> dict[str, list[Any]]:
        """Return the broker's statistics of each durable subscription, a partition at a time."""
        found: dict[str, list[Any]] = {}
        for part in self._parts(topic):
            for name, stats in self._admin("GET", f"{_TOPICS}/{part}/stats")["subscriptions"].items():
                if stats["isDurable"]:
                    found.setdefault(name, []).append(stats)
        return found

    def skip_backlog(self, topic: str, subscription: str) -> None:
        """Move a subscription to the end, as expiry or an operator would."""
        self._admin("POST", f"{_TOPICS}/{topic}/subscription/{subscription}/skip_all")

    def deduplicate(self, is_on: bool = True) -> None:
        """For the whole namespace. A topic that a handler emits to needs it."""
        self._admin("POST", "namespaces/public/default/deduplication", is_on)

    def unload(self, topic: str) -> None:
        """Disconnect the topic's clients and start a new ledger, as moving it to another broker would."""
        self._admin("PUT", f"{_TOPICS}/{topic}/unload")

    def trim(self, topic: str) -> None:
        """Acknowledge everything for every subscription, and delete the ledgers that hold it."""
        self._admin("DELETE", f"{_TOPICS}/{topic}/truncate")

    def _launch(self) -> Launch:
        is_local = self.backend == "process"
        settings = {
            "clusterName": "standalone",
            "bindAddress": self._listen_host,
            "advertisedAddress": HOST,
            "brokerServicePort": self.port,
            "webServicePort": self._admin_port,
            "managedLedgerDefaultEnsembleSize": 1,
            "managedLedgerDefaultWriteQuorum": 1,
            "managedLedgerDefaultAckQuorum": 1,
            "defaultRetentionTimeInMinutes": -1,
            "defaultRetentionSizeInMB": -1,
            "brokerDeleteInactiveTopicsEnabled": "false",
            "loadBalancerEnabled": "false",
            # The rest is for the bookie, which would otherwise listen on every interface.
            "allowLoopback": "true",
            "listeningInterface": "lo0" if is_local and os.uname().sysname == "Darwin" else "lo",
            # Despite its name: without it, the bookie ignores the port that it is given.
            "allowEphemeralPorts": "true",
            # As in Pulsar's own configuration. By default a message of the largest size breaks the bookie.
            "nettyMaxFrameSizeBytes": (5 << 20) + (10 << 10),
            "diskUsageThreshold": 0.99,
            "diskUsageWarnThreshold": 0.99,
            **self._settings,
        }
        return Launch(
            files={"standalone.conf": jvm.properties(settings)},
            command=[
                *(java() if is_local else [*jvm.java_of_image("/pulsar/lib"), *_OPENS]),
                "org.apache.pulsar.PulsarStandaloneStarter",
                *("--config", "standalone.conf", "--bookkeeper-port", str(self._bookie_port)),
                *("--no-functions-worker", "--no-stream-storage"),
            ],
        )

    def _published_ports(self) -> list[int]:
        return [self.port, self._admin_port]

    def _probe(self) -> None:
        # The ports open before the namespace exists. A lookup also makes the broker take it on.
        self._admin("GET", f"namespaces/{_NAMESPACE}")
        self._admin("GET", _TOPICS)

    def _login(self) -> dict[str, Any]:
        return {}

    def _admin_headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"}

    def _admin(self, method: str, path: str, body: object = None) -> Any:
        # Not urllib, which would send this through a proxy named in the environment.
        address = urlsplit(self.admin_url).netloc
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            payload = None if body is None else json.dumps(body)
            connection.request(method, f"/admin/v2/{path}", payload, self._admin_headers())
            response = connection.getresponse()
            text = response.read().decode()
        if response.status >= 300:
            error = LookupError if response.status == 404 else RuntimeError
            raise error(f"Pulsar answered {method} {path} with {response.status}: {text}")
        return json.loads(text) if text else None

    def _parts(self, topic: str) -> list[str]:
        """Return the topic of each partition. A plain topic is its own."""
        count = self._admin("GET", f"{_TOPICS}/{topic}/partitions")["partitions"]
        return [f"{topic}-partition-{index}" for index in range(count)] or [topic]

    def _disconnect(self) -> None:
        with self._lock:
            client, self._client = self._client, None
            if client is not None:
                import pulsar

                # Not `shutdown`, which keeps the interpreter lock from a thread that is still in a callback.
                # That thread would then abort the process as it exits.
                with contextlib.suppress(pulsar.PulsarException):
                    client.close()
            self._producers.clear()


def _send(producers: list[Any], messages: list[Message]) -> None:
    import pulsar

    results: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def confirm(result: Any, message_id: Any) -> None:
        results.put(result)

    for partition, key, value, headers in messages:
        named = {name: text.decode() for name, text in headers} or None
        producers[partition].send_async(
            value, confirm, properties=named, partition_key=None if key is None else key.decode()
        )
    for _ in messages:
        if (result := results.get(timeout=CALL_TIMEOUT_S)) != pulsar.Result.Ok:
            raise RuntimeError(f"Pulsar did not confirm a message: {result}")
