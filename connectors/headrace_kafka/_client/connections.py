"""Opening aiokafka's connections for it, so that a refusal does not pass for an outage.

Left alone, it logs why a connection failed and then reports that no broker can be reached. It also takes a
refused OAUTHBEARER token for an accepted one, and logs passwords at debug level.
"""

import asyncio
import logging
import re
import ssl
import struct
from collections.abc import Mapping
from typing import Any

from aiokafka import errors
from aiokafka.client import ConnectionGroup
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest

from headrace import ConfigError, HeadraceError, Unavailable
from headrace_kafka.login import Login

from .frames import receive_in_place

_FAILURES = (errors.KafkaError, OSError)
# A SaslHandshake for no mechanism. Every listener answers it, and one with SASL lists what it takes.
_HELLO = struct.pack(">ihhihh", 12, 17, 1, 0, 0, 0)
# How Amazon MSK refuses a login that comes too soon after others.
_THROTTLED = re.compile("too many connects", re.IGNORECASE)
_WANTS_SASL = struct.pack(">h", errors.UnsupportedSaslMechanismError.errno)


def _holds_no_secret(record: logging.LogRecord) -> bool:
    return all(
        getattr(part, "API_KEY", None) != SaslAuthenticateRequest.API_KEY for part in record.args or ()
    )


logging.getLogger("aiokafka.conn").addFilter(_holds_no_secret)


class _Bearer:
    """The client's side of OAUTHBEARER (RFC 7628), in which any answer but an empty one is a refusal."""

    def __init__(self, token: str, extensions: Mapping[str, str]) -> None:
        self._pairs = {"auth": f"Bearer {token}", **extensions}

    async def step(self, answer: bytes | None) -> tuple[bytes, bool] | None:
        if answer is None:
            return b"n,,\x01%b\x01" % "".join(f"{k}={v}\x01" for k, v in self._pairs.items()).encode(), True
        if answer:
            raise errors.SaslAuthenticationFailed(answer.decode(errors="replace"))
        return None


class ConnectionFactory:
    """Takes over a client that has not started. Its tasks must not see our errors, so `check` raises them."""

    def __init__(self, client: Any, login: Login) -> None:
        self._client = client
        self._login = login
        self._context: ssl.SSLContext | None = None
        self._failure: HeadraceError | None = None
        client.bootstrap, client._get_conn, client.check_login = self._bootstrap, self._get_conn, self.check

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    async def _bootstrap(self) -> None:
        client = self._client
        if self._login.tls.enabled:
            self._context = await asyncio.to_thread(self._login.tls.context)
        refusal = None
        for host, port, _ in client.hosts:
            try:
                metadata = await self._first_metadata(host, port)
            except (ConfigError, Unavailable) as error:
                refusal = error  # Another host may let us in.
            except _FAILURES:
                continue
            else:
                if not metadata.brokers:  # A broker that has been fenced leaves itself out.
                    continue
                client.cluster.update_metadata(metadata)
                client._sync_task = client._sync_task or asyncio.create_task(client._md_synchronizer())
                return
        raise refusal or errors.KafkaConnectionError

    async def _first_metadata(self, host: str, port: int) -> Any:
        connection = await self._connect(host, port)
        try:
            return await connection.send(MetadataRequest([]))
        except errors.KafkaConnectionError:
            await self._examine(host, port)  # A listener that wants SASL hangs up only now.
            raise
        finally:
            connection.close()

    async def _get_conn(
        self, node: int, *, group: int = ConnectionGroup.DEFAULT, no_hint: bool = False
    ) -> Any:
        client, key = self._client, (node, group)

        def is_open() -> bool:
            return key in client._conns and client._conns[key].connected()

        if is_open():
            return client._conns[key]
        try:
            async with client._get_conn_lock:
                if not is_open():
                    client._conns.pop(key, None)
                    if self._failure or (broker := client.cluster.broker_metadata(node)) is None:
                        raise errors.NodeNotReadyError
                    client._conns[key] = await self._connect(
                        broker.host, broker.port, on_close=client._on_connection_closed
                    )
                return client._conns[key]
        except HeadraceError as error:
            self._failure = error
        except _FAILURES:
            client.force_metadata_update()
        return None

    async def _connect(self, host: str, port: int, **more: Any) -> Any:
        client, login = self._client, self._login
        login.require_protected(_address(host, port))  # A broker may advertise any other.
        transport = "SSL" if self._context else "PLAINTEXT"
        connection = AIOKafkaConnection(
            host,
            port,
            client_id=client._client_id,
            request_timeout_ms=client._request_timeout_ms,
            max_idle_ms=client._connections_max_idle_ms,
            ssl_context=self._context,
            security_protocol=f"SASL_{transport}" if login.mechanism else transport,
            sasl_plain_username=login.username,
            sasl_plain_password=login.password,
            **more,
        )
        connection._sasl_mechanism = login.mechanism
        if login.mechanism == "OAUTHBEARER":
            bearer = _Bearer(await login.token(), login.extensions)
            connection.authenticator_oauth = lambda: bearer
        try:
            await connection.connect()
        except (TimeoutError, ConnectionRefusedError):
            raise
        except (*_FAILURES, ValueError) as error:
            if isinstance(error, errors.SaslAuthenticationFailed) and _THROTTLED.search(str(error)):
                raise Unavailable(f"Kafka at {_address(host, port)} throttles logins just now") from None
            if refusal := self._refusal(error, f"Kafka at {_address(host, port)}"):
                raise refusal from None
            await self._examine(host, port)
            raise errors.KafkaConnectionError from error
        receive_in_place(connection)
        return connection

    def _refusal(self, error: Exception, server: str) -> ConfigError | None:
        login = self._login
        if isinstance(error, errors.SaslAuthenticationFailed):
            if login.password:
                return ConfigError(
                    f"{server} refused the user or password, by {login.mechanism}. Check username, password "
                    "and sasl_mechanism."
                )
            more = ", and sasl_extensions" if login.extensions else ""
            return ConfigError(
                f"{server} refused the token. Check that it is in date and for this cluster{more}."
            )
        if isinstance(error, errors.IllegalSaslStateError):
            return ConfigError(f"{server} takes no SASL login. Use its SASL port, or remove the credentials.")
        return login.tls.refusal(error, server) or login.tls.refusal(error.__cause__, server)

    async def _examine(self, host: str, port: int) -> None:
        address = _address(host, port)
        server = f"Kafka at {address}"
        answer = await asyncio.to_thread(self._login.tls.examine, server, address, _HELLO)
        offered = [name.decode() for name in re.findall(rb"[A-Z][A-Z0-9_-]+", answer[14:])]
        if answer[8:10] == _WANTS_SASL and self._login.mechanism not in offered:
            raise ConfigError(
                f"{server} wants a login by {' or '.join(sorted(offered)).lower()}. Set sasl_mechanism, with "
                "username and password or with a token."
            )


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
