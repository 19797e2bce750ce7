"""Questions for the broker's REST API, which the binary protocol cannot answer. It changes nothing."""

import asyncio
import json
import ssl
import urllib.error
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote_plus, urlsplit

from headrace import ConfigError, Position, Unavailable

from .login import Login
from .topics import Topic
from .web import fetch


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

    async def _get(self, topic: Topic, rest: str) -> dict[str, Any] | None:
        path = quote(f"persistent/{topic.namespace}/{topic.local_name}")
        server = f"Pulsar's admin API at {self.url}"
        try:
            answer = json.loads(await asyncio.to_thread(self._fetch, f"{self.url}/admin/v2/{path}{rest}"))
        except urllib.error.HTTPError as error:
            # It answers 401 to a role that lacks a permission too, but then gives its reason as JSON.
            is_unknown = error.headers.get_content_type() != "application/json"
            error.close()
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            said = f"{server} answered {error.code} for {topic.name}"
            if error.code == HTTPStatus.UNAUTHORIZED and is_unknown:
                raise self._login.refused_by(server) from None
            if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise ConfigError(f"{said}. Let it show the topic's stats, or leave admin_url out.") from None
            raise Unavailable(f"{said}. Check the broker's log.") from None
        except (OSError, HTTPException) as error:
            self._context = None  # The files may have been renewed.
            if refusal := self._login.tls.refusal(error.__context__ or error, server):
                raise refusal from None
            if self._login.tls.enabled and (parts := urlsplit(self.url)).scheme == "https":
                # A write that fails hides the alert that says why.
                address = f"{parts.hostname}:{parts.port or 443}"
                await asyncio.to_thread(self._login.tls.examine, server, address, b"HEAD / HTTP/1.0\r\n\r\n")
            raise Unavailable(
                f"cannot reach {server} ({type(error).__name__}). Check admin_url, "
                "and that the broker is running."
            ) from error
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise ConfigError(
                f"{self.url} is not Pulsar's admin API. Check admin_url; its port is often 8080."
            )
        return answer

    def _fetch(self, url: str) -> bytes:
        self._context = context = self._context or self._login.tls.context()
        token = self._login.token(context)
        return fetch(url, context, headers={"Authorization": f"Bearer {token}"} if token else None)
