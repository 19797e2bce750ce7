"""JSON Web Tokens, which all three brokers take, each signed in its own way."""

import base64
import json
from collections.abc import Callable, Mapping


def jwt(algorithm: str, claims: Mapping[str, object], sign: Callable[[bytes], bytes]) -> str:
    parts = ({"typ": "JWT", "alg": algorithm}, claims)
    body = ".".join(_encode(json.dumps(part).encode()) for part in parts)
    return f"{body}.{_encode(sign(body.encode()))}"


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
