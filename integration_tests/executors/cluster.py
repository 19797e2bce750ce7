"""A real Ray cluster of two nodes, each a `ray start` with all its processes."""

import contextlib
import os
import secrets
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from unittest import mock

from headrace.testing.servers import ServerUnavailable, keeper
from headrace.testing.servers.process import Launch, LocalProcess
from headrace.testing.servers.server import free_port
from tests.support import eventually

CPUS_A_NODE = 2
# A kernel that has their modules puts these in every namespace, down and with no address.
_IDLE_TUNNELS = {"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0"}


def require_isolation():
    """Ray calls out by itself, to a public DNS server and to cloud metadata addresses."""
    devices = {name for _, name in socket.if_nameindex()} - _IDLE_TUNNELS
    if devices != {"lo"} or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise ServerUnavailable("Ray may only start where there is nothing but loopback: use `make test-ray`")


class Cluster:
    """This process joins it as an application would, and watches it from there."""

    def __init__(self):
        require_isolation()
        # Not under pytest's folder, whose path is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="ray-"))
        self.address = f"127.0.0.1:{free_port()}"
        self._head = self._node(
            "--head",
            f"--port={self.address.partition(':')[2]}",
            "--include-dashboard=false",
            '--system-config={"health_check_period_ms": 500, "health_check_initial_delay_ms": 1000}',
        )
        self._worker = self._node(f"--address={self.address}")

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            # For the nodes, this process and the commands that it starts.
            login = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
            stack.enter_context(mock.patch.dict(os.environ, login, RAY_TMPDIR=str(self.folder)))
            import ray

            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            stack.callback(self._head.remove)
            stack.callback(self._worker.remove)
            self._head.start()
            self._until(self._head, lambda: "Ray runtime started" in self._head.log_tail())
            self._worker.start()
            stack.enter_context(ray.init(address=self.address, log_to_driver=False))
            self.restore_node()
            yield self

    def lose_node(self):
        """SIGKILL to every process of the node that is not the head."""
        self._worker.kill()

    def restore_node(self):
        if not self._worker.running():
            eventually(lambda: len(self.nodes()) == 1)
            self._worker.start()
        self._until(self._worker, lambda: len(self.nodes()) == 2)

    def nodes(self):
        import ray

        return {node["NodeID"] for node in ray.nodes() if node["Alive"]}

    def actors(self):
        """Ray's record of each that is not dead, be it placed or not."""
        from ray._private.state import actors

        return [actor for actor in actors().values() if actor["State"] != "DEAD"]

    def placed(self):
        """The node of each actor that runs, by its pid."""
        return {each["Pid"]: each["Address"]["NodeID"] for each in self.actors() if each["State"] == "ALIVE"}

    def until_no_actor_is_left(self):
        eventually(lambda: not self.actors() and not self._actor_processes())

    def _actor_processes(self):
        found = []
        for pid in keeper.parents():
            with contextlib.suppress(OSError):
                process = Path(f"/proc/{pid}")
                is_ours = (process / "ns/net").readlink() == Path("/proc/self/ns/net").readlink()
                if is_ours and (process / "cmdline").read_bytes().startswith(b"ray::PipelineActor"):
                    found.append(pid)
        return found

    def _node(self, *flags):
        ray = str(Path(sys.executable).with_name("ray"))
        sizes = (f"--num-cpus={CPUS_A_NODE}", "--num-gpus=0", f"--object-store-memory={100 << 20}")
        start = (ray, "start", "--block", "--node-ip-address=127.0.0.1")
        # The system's choice, so that they meet neither the other node's ports nor a server's.
        ports = (f"--{name}-port=0" for name in ("dashboard-agent-listen", "min-worker", "max-worker"))
        return LocalProcess(Launch(command=["env", "PYTHONUNBUFFERED=1", *start, *sizes, *ports, *flags]))

    @staticmethod
    def _until(node, condition):
        eventually(lambda: not node.running() or condition(), timeout_s=150)
        assert node.running(), node.log_tail()
