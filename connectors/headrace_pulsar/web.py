"""HTTP requests that carry a secret."""

import ssl
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from headrace import Tls

if TYPE_CHECKING:  # Elsewhere on first use, since most pipelines make no request.
    import httpx


@lru_cache(maxsize=16)
def client(context: ssl.SSLContext) -> "httpx.Client":
    """It follows no redirect, and like the binary protocol takes no proxy from the environment."""
    import httpx

    return httpx.Client(verify=context, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def require_https(tls: Tls, url: str, secret: str) -> None:
    parts = urlsplit(url)
    tls.require_protected(parts.hostname or "", secret, encrypted=parts.scheme == "https")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
