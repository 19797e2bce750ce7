"""Pulsar as ZooKeeper and three nodes, each a broker and a bookie, so that one kill loses both."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from socket import create_connection
from typing import Any

import httpx

from chaos.brokers.base import ADMIN_TIMEOUT_S, TOPIC, Cluster, start_together
from chaos.brokers.pulsar import Node, PulsarTopic
from headrace.testing.servers import Broker, Server, jvm
from headrace.testing.servers.cache import tail
from headrace.testing.servers.process import Launch
from headrace.testing.servers.pulsar import java
from headrace.testing.servers.server import HOST

_NAME = "standalone"
# How long the others wait for a node that is gone.
_SESSION_MS = 12_000
_SIZE, _COPIES = 3, 2


class _ZooKeeper(Server):
    def _launch(self) -> Launch:
        settings = {"dataDir": "data", "clientPortAddress": HOST, "clientPort": self.port, "tickTime": 1000}
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        return Launch(
            files={"zoo.cfg": jvm.properties(settings)},
            command=[*java(), "-Dzookeeper.admin.enableServer=false", main, "zoo.cfg"],
        )

    def _probe(self) -> None:
        create_connection((HOST, self.port), timeout=5).close()


class _Node(Node):
    def __init__(self, zookeeper: str) -> None:
        super().__init__(
            metadataStoreUrl=f"zk:{zookeeper}",
            configurationMetadataStoreUrl=f"zk:{zookeeper}",
            metadataStoreSessionTimeoutMillis=_SESSION_MS,
            managedLedgerDefaultEnsembleSize=_COPIES,
            managedLedgerDefaultWriteQuorum=_COPIES,
            managedLedgerDefaultAckQuorum=_COPIES,
            # The rest is for the bookie.
            metadataServiceUri=f"zk+hierarchical://{zookeeper}/ledgers",
            zkTimeout=_SESSION_MS,
            journalDirectories="data/journal",
            ledgerDirectories="data/ledgers",
        )
        self._http = httpx.Client(follow_redirects=True, trust_env=False, timeout=60)

    def start(self) -> None:
        Server.start(self)  # Without trying a topic, which needs the other bookies.

    def owner(self, partition: str) -> str:
        """The address of the broker that serves it, or nothing while it has none."""
        url = f"{self.admin_url}/lookup/v2/topic/persistent/public/default/{partition}"
        with suppress(httpx.HTTPError):
            answer = self._http.get(url, timeout=5).raise_for_status().json()
            return str(answer["brokerUrl"]).removeprefix("pulsar://")
        return ""

    def _launch(self) -> Launch:
        [settings] = super()._launch().files.values()
        flags = ["--broker-conf", "node.conf", "--run-bookie", "--bookie-conf", "node.conf"]
        return Launch(
            files={"node.conf": settings + jvm.properties({"bookiePort": self._bookie_port})},
            command=[*java(), "org.apache.pulsar.PulsarBrokerStarter", *flags],
        )

    def _admin(self, method: str, path: str, body: object = None) -> Any:
        """It follows a redirect to the broker that has the topic."""
        response = self._http.request(method, f"{self.admin_url}/admin/v2/{path}", json=body)
        if response.is_error:
            raise RuntimeError(
                f"Pulsar answered {method} {path} with {response.status_code}: {response.text}"
            )
        return response.json() if response.content else None


class PulsarCluster(PulsarTopic, Cluster):
    def leaders(self, witness: Broker) -> dict[str, Broker]:
        assert isinstance(witness, _Node)
        owners = {name: witness.owner(name) for name in self._names()}
        return {name: node for name, owner in owners.items() for node in self.nodes if node.address == owner}

    def is_in_sync(self) -> bool:
        with suppress(httpx.HTTPError, RuntimeError):
            brokers = self.nodes[0]._admin("GET", f"brokers/{_NAME}")
            return len(brokers) == len(self.nodes[0]._admin("GET", "bookies/all")["bookies"]) == _SIZE
        return False

    def _names(self) -> list[str]:
        return [f"{TOPIC}-partition-{index}" for index in range(self.partitions)]

    def _start(self, stack: ExitStack) -> Sequence[Node]:
        zookeeper = stack.enter_context(_ZooKeeper()).address
        nodes = [_Node(zookeeper) for _ in range(_SIZE)]
        settings = {
            "cluster": _NAME,
            "metadata-store": f"zk:{zookeeper}",
            "configuration-metadata-store": f"zk:{zookeeper}",
            "web-service-url": nodes[0].admin_url,
            "broker-service-url": f"pulsar://{nodes[0].address}",
            "initial-num-transaction-coordinators": 1,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        setup = [*java(), "org.apache.pulsar.PulsarClusterMetadataSetup", *flags]
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(setup, cwd=folder, capture_output=True, timeout=3 * ADMIN_TIMEOUT_S)
        if done.returncode:
            raise RuntimeError(f"Pulsar's metadata could not be set up:\n{tail(done.stdout + done.stderr)}")
        start_together(stack, nodes)
        return nodes
