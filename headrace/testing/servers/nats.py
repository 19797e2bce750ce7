"""NATS with JetStream and its file store."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from headrace.testing.servers.broker import Broker, Headers, LoopThread, Message, chunks
from headrace.testing.servers.cache import cached, require, run_fetcher
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import BackendName, Product, fresh_name

T = TypeVar("T")

VERSION = "2.15.3"
# The server drops what a stream has not taken in beyond 10,000 messages.
_IN_FLIGHT = 5000


class Nats(Broker):
    """A topic is a stream with the subjects `<name>.>`, and its partition i is the subject `<name>.<i>`."""

    scheme = "nats"
    # The image without a suffix has no shell.
    _product = Product(
        name="nats", scheme=scheme, client="nats", image=f"nats:{VERSION}-alpine", default_port=4222
    )

    def __init__(self, *, backend: BackendName | None = None, version: str = VERSION) -> None:
        """Any other `version` is built from its Go module, and runs as a process."""
        super().__init__(backend=backend if version == VERSION else "process")
        self.version = version
        self._loop = LoopThread()
        self._connection: Any = None
        self._partitions: dict[str, int] = {}

    def stop(self) -> None:
        try:
            self._loop.close(self._disconnect)
        finally:
            super().stop()

    def create_topic(self, name: str | None = None, *, partitions: int = 1, **stream_config: Any) -> str:
        """`stream_config` takes the fields of nats-py's `StreamConfig`, such as `max_msgs`."""
        stream = name or fresh_name("topic")
        config = {"subjects": [f"{stream}.>"], "storage": "file", **stream_config}
        self._jetstream(lambda js: js.add_stream(name=stream, **config))
        self._partitions[stream] = partitions
        return stream

    def delete_topic(self, topic: str) -> None:
        self._jetstream(lambda js: js.delete_stream(topic))
        self._partitions.pop(topic, None)

    def add_partitions(self, topic: str, total: int) -> None:
        self._stream(topic)
        self._partitions[topic] = total

    def topics(self) -> set[str]:
        names: set[str] = set()
        while page := self._jetstream(lambda js: js.streams_info(offset=len(names))):
            names.update(stream.config.name for stream in page)
        return names

    def produce(
        self,
        topic: str,
        values: Iterable[bytes | None],
        *,
        keys: Iterable[bytes | None] | None = None,
        headers: Iterable[Headers] | None = None,
        partition: int | None = None,
    ) -> None:
        """As `Broker.produce`. NATS has no keys, which are refused, and no null, which is sent as empty."""
        if keys is not None:
            raise ValueError("a NATS message has no key")
        self._stream(topic)
        for chunk in chunks(values, None, partition, self._partitions.get(topic, 1), headers):
            for start in range(0, len(chunk), _IN_FLIGHT):
                self._loop.call(self._send(topic, chunk[start : start + _IN_FLIGHT]))

    def backlog(self, topic: str, subscription: str) -> int:
        from nats.js.errors import NotFoundError

        try:
            durable = self._jetstream(lambda js: js.consumer_info(topic, subscription))
        except NotFoundError:
            return int(self._stream(topic).state.messages)
        return int(durable.num_pending + durable.num_ack_pending)

    def api(self, subject: str, *, timeout_s: float = 30, **body: object) -> dict[str, Any]:
        """Call JetStream's API, as in `api("STREAM.PURGE.ORDERS", seq=10)`. A refusal raises."""

        async def request() -> bytes:
            payload = json.dumps(body).encode() if body else b""
            reply = await (await self._connect()).request(f"$JS.API.{subject}", payload, timeout=timeout_s)
            return bytes(reply.data)

        answer: dict[str, Any] = json.loads(self._loop.call(request()))
        if "error" in answer:
            raise RuntimeError(f"{subject} was refused: {answer['error']}")
        return answer

    def _launch(self) -> Launch:
        program = "nats-server"
        if self.backend == "process":
            program = str(cached(f"nats-{self.version}", partial(_build, self.version)) / program)
        listen = ["--addr", self._listen_host, "--port", str(self.port)]
        return Launch(command=[program, *listen, "--jetstream", "--store_dir", "data"])

    def _probe(self) -> None:
        self._jetstream(lambda js: js.account_info())

    def _stream(self, name: str) -> Any:
        from nats.js.errors import NotFoundError

        try:
            return self._jetstream(lambda js: js.stream_info(name))
        except NotFoundError:
            raise LookupError(f"there is no stream {name}") from None

    def _jetstream(self, ask: Callable[[Any], Awaitable[T]]) -> T:
        async def connect_and_ask() -> T:
            return await ask((await self._connect()).jetstream(timeout=30))

        return self._loop.call(connect_and_ask())

    def _login(self) -> dict[str, Any]:
        return {}

    async def _connect(self) -> Any:
        import nats

        async def ignore(error: Exception) -> None:
            """The call that the error affects raises or times out."""

        if self._connection is None or not self._connection.is_connected:
            self._connection = await nats.connect(
                f"nats://{self.address}",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=ignore,
                **self._login(),
            )
        return self._connection

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()

    async def _send(self, stream: str, messages: list[Message]) -> None:
        # One inbox for all the confirmations: JetStream's own publish makes a future and a timer for each.
        connection = await self._connect()
        replies: list[bytes] = []
        all_replied = asyncio.Event()

        async def collect(reply: Any) -> None:
            replies.append(reply.data)
            if len(replies) == len(messages):
                all_replied.set()

        inbox = connection.new_inbox()
        await connection.subscribe(inbox, cb=collect, max_msgs=len(messages))
        for partition, _, value, headers in messages:
            named = {name: text.decode() for name, text in headers} or None
            await connection.publish(f"{stream}.{partition}", value or b"", reply=inbox, headers=named)
        await all_replied.wait()
        for reply in replies:
            if not reply or b'"error"' in reply:
                cause = json.loads(reply)["error"] if reply else "no stream has its subject"
                raise RuntimeError(f"{stream} refused a message: {cause}")


def _build(version: str, directory: Path) -> None:
    go = require("go", install="Go 1.21 or later, which fetches the newer toolchain that NATS needs")
    module = f"github.com/nats-io/nats-server/v2@v{version}"
    run_fetcher([go, "install", module], cwd=directory, env={"GOBIN": str(directory), "CGO_ENABLED": "0"})
