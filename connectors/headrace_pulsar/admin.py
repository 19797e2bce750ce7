"""Questions for the broker's REST API, which the binary protocol cannot answer. It changes nothing."""

import asyncio
import ssl
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote_plus, urlsplit

from headrace import ConfigError, Position, Unavailable

from .login import Login
from .topics import Topic
from .web import causes, client, require_https

_MOST_REDIRECTS = 10


def admin_url(value: object) -> str:
    if "@" in str(value) or "?" in str(value):
        # Not a ValueError, which would be reported with the value.
        raise ConfigError("option admin_url takes no user, password or query; remove them")
    expected = "an address such as http://localhost:8080"
    try:
        parts = urlsplit(str(value).strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(expected) from None
    if not is_valid or parts.fragment:
        raise ValueError(expected)
    return parts.geturl().rstrip("/")


class Admin:
    def __init__(self, url: str, login: Login) -> None:
        self.url = url
        self._login = login
        self._context: ssl.SSLContext | None = None

    async def partitions(self, topic: Topic) -> int | None:
        """0 for a plain topic, and None for one that does not exist."""
        answer = await self._get(topic, "/partitions")
        return None if answer is None else int(answer.get("partitions", 0))

    async def topic_id(self, topic: Topic, partitions: int) -> str:
        """When its first partition was made, or "" from a broker too old to say."""
        stats = await self._get(topic, "-partition-0/stats" if partitions else "/stats")
        return str((stats or {}).get("topicCreationTimeStamp") or "")

    async def stats(self, topic: Topic, partitions: int) -> dict[str, Any]:
        """By partition."""
        query = "getPreciseBacklog=true&subscriptionBacklogSize=true"
        if not partitions:
            return {topic.name: await self._get(topic, f"/stats?{query}") or {}}
        answer = await self._get(topic, f"/partitioned-stats?perPartition=true&{query}") or {}
        return {Topic.parse(name).name: stats for name, stats in answer.get("partitions", {}).items()}

    async def acknowledged(self, partition: str, subscription: str) -> Position | None:
        """Up to where the subscription has acknowledged everything; None if there is no such one."""
        stats = await self._get(Topic.parse(partition), "/internalStats") or {}
        for name, cursor in stats.get("cursors", {}).items():
            if unquote_plus(name) == subscription:
                ledger, entry = map(int, cursor["markDeletePosition"].split(":"))
                return ledger, entry + 1
        return None

    async def last_written(self, partition: str) -> Position:
        """The last entry that it was given, still there or not. The entry's number is -1 if unknown."""
        stats = await self._get(Topic.parse(partition), "/internalStats") or {}
        return tuple(map(int, stats.get("lastConfirmedEntry", "-1:-1").split(":")))

    async def _get(self, topic: Topic, rest: str) -> dict[str, Any] | None:
        import httpx

        path = quote(f"persistent/{topic.namespace}/{topic.local_name}")
        server = f"Pulsar's admin API at {self.url}"
        try:
            response = await asyncio.to_thread(self._fetch, f"{self.url}/admin/v2/{path}{rest}")
        except httpx.RequestError as error:
            self._context = None  # The files may have been renewed.
            for refusal in filter(None, (self._login.tls.refusal(cause, server) for cause in causes(error))):
                raise refusal from None
            if self._login.tls.enabled and (parts := urlsplit(self.url)).scheme == "https":
                # A write that fails hides the alert that says why.
                address = f"{parts.hostname}:{parts.port or 443}"
                await asyncio.to_thread(self._login.tls.examine, server, address, b"HEAD / HTTP/1.0\r\n\r\n")
            raise Unavailable(
                f"cannot reach {server} ({type(error).__name__}). Check admin_url, "
                "and that the broker is running."
            ) from error
        code, said = response.status_code, f"{server} answered {response.status_code} for {topic.name}"
        if code == HTTPStatus.NOT_FOUND:
            return None
        # It answers 401 to a role that lacks a permission too, but then gives its reason as JSON.
        if code == HTTPStatus.UNAUTHORIZED and "json" not in response.headers.get("content-type", ""):
            raise self._login.refused_by(server)
        if code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise ConfigError(f"{said}. Let it show the topic's stats, or leave admin_url out.")
        if not response.is_success:
            raise Unavailable(f"{said}. Check the broker's log.")
        with suppress(ValueError):
            if isinstance(answer := response.json(), dict):
                return answer
        raise ConfigError(f"{self.url} is not Pulsar's admin API. Check admin_url; its port is often 8080.")

    def _fetch(self, url: str) -> Any:
        """A broker sends us on to a topic's owner, which needs the token too."""
        login = self._login
        self._context = context = self._context or login.tls.context()
        headers = {"Authorization": f"Bearer {token}"} if (token := login.token(context)) else {}
        for _ in range(_MOST_REDIRECTS):
            response = client(context).get(url, headers=headers, timeout=login.timeout_s)
            if response.next_request is None:
                break
            onward = response.next_request.url
            if token:
                is_own = onward.host == urlsplit(self.url).hostname
                if not (is_own or login.trusts(onward.host, is_encrypted=onward.scheme == "https")):
                    raise ConfigError(
                        f"Pulsar's admin API at {self.url} redirects to {onward.host}, and the token was not "
                        "sent there. If that is one of the cluster's brokers, add it to trusted_hosts."
                    )
                if url.startswith("https:") and onward.scheme != "https":
                    raise ConfigError(f"{self.url} redirects from HTTPS to HTTP. Fix the brokers' addresses.")
                require_https(login.tls, str(onward), "token")
            url = str(onward)
        return response
