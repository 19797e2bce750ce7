"""HTTP requests that carry a secret."""

import ssl
import urllib.request
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_TIMEOUT_S = 5


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A broker sends us on to a topic's owner, and the token goes along, but never from HTTPS to HTTP."""

    def redirect_request(self, request: urllib.request.Request, *rest: Any) -> urllib.request.Request | None:
        onward = super().redirect_request(request, *rest)
        return onward if onward and onward.type in (request.type, "https") else None


@lru_cache(maxsize=16)  # Building one costs half as much as a request, and lag is asked for every second.
def _opener(context: ssl.SSLContext) -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context), _Redirects
    )


def fetch(
    url: str, context: ssl.SSLContext, *, headers: Mapping[str, str] | None = None, form: bytes | None = None
) -> bytes:
    """Blocks. It takes no proxy from the environment, since the binary protocol takes none."""
    request = urllib.request.Request(url, form, dict(headers or {}))
    with _opener(context).open(request, timeout=_TIMEOUT_S) as response:
        body: bytes = response.read()
    return body
