"""OAuth2 client credentials. pulsar-client gets its own tokens, and shows them to nobody.

So one more is fetched here: for the admin API, and to say what is wrong when the client only times out.
"""

import base64
import json
import ssl
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from headrace import ConfigError, Option, Tls, Unavailable

from .web import causes, client, require_https

_LONGEST_KEPT_S = 300.0
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def _issuer(value: object) -> str:
    if "@" in str(value):
        raise ConfigError("option oauth2_issuer takes no user or password; remove them")
    if not Option.text(value).startswith(("https://", "http://")):
        raise ValueError("an address such as https://auth.example.com")
    return str(value).rstrip("/")


OAUTH2_OPTIONS = (
    Option("oauth2_issuer", "The URL of an OAuth2 issuer, to log in with client credentials.", _issuer),
    Option("oauth2_client_id", "The client's id at that issuer.", Option.text),
    Option("oauth2_client_secret", "The client's secret.", Option.text, secret=True),
    Option("oauth2_audience", "The audience to ask a token for.", Option.text),
    Option("oauth2_scope", "The scope to ask for.", Option.text),
)


class OAuth2:
    def __init__(self, settings: Mapping[str, Any], tls: Tls) -> None:
        if missing := [option.name for option in OAUTH2_OPTIONS[:3] if not settings[option.name]]:
            raise ConfigError(f"OAuth2 needs {' and '.join(missing)} too")
        self._tls = tls
        self._issuer: str = settings["oauth2_issuer"]
        self._timeout_s: float = settings["request_timeout"]
        require_https(tls, self._issuer, "client secret")
        self._client = {key: settings[f"oauth2_{key}"] for key in ("client_id", "client_secret")}
        self._wishes = {key: value for key in ("audience", "scope") if (value := settings[f"oauth2_{key}"])}
        self._lock = threading.Lock()
        self._token, self._good_until = "", 0.0

    def parameters(self) -> str:
        """As `pulsar.AuthenticationOauth2` takes them."""
        key = f"data:application/json;base64,{base64.b64encode(json.dumps(self._client).encode()).decode()}"
        return json.dumps({"issuer_url": self._issuer, "private_key": key, **self._wishes})

    def token(self, context: ssl.SSLContext) -> str:
        """Blocks. It is kept for half its life."""
        with self._lock:
            if time.monotonic() >= self._good_until:
                self._token, lifetime_s = self._fetch(context)
                self._good_until = time.monotonic() + min(lifetime_s / 2, _LONGEST_KEPT_S)
            return self._token

    def _fetch(self, context: ssl.SSLContext) -> tuple[str, float]:
        import httpx

        server, http = f"the OAuth2 issuer {self._issuer}", client(context)
        form = {"grant_type": "client_credentials", **self._client, **self._wishes}
        try:
            discovery = f"{self._issuer}/.well-known/openid-configuration"
            about = http.get(discovery, timeout=self._timeout_s).raise_for_status().json()
            require_https(self._tls, endpoint := about["token_endpoint"], "client secret")
            answer = http.post(endpoint, data=form, timeout=self._timeout_s).raise_for_status().json()
            return Option.text(answer["access_token"]), float(answer.get("expires_in", 60))
        except httpx.HTTPStatusError as error:
            if (code := error.response.status_code) >= HTTPStatus.INTERNAL_SERVER_ERROR or code in _PASSING:
                raise Unavailable(f"{server} answered {code}. Check its log.") from None
            raise ConfigError(
                f"{server} refused us with {code}. Check oauth2_issuer, oauth2_client_id, "
                "oauth2_client_secret, and the audience and scope."
            ) from None
        except httpx.TransportError as error:
            refusals = filter(None, (self._tls.refusal(cause, server) for cause in causes(error)))
            raise next(refusals, None) or Unavailable(
                f"cannot reach {server} ({type(error).__name__}). Check oauth2_issuer."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise ConfigError(f"{server} does not answer as one. Check oauth2_issuer.") from None
