"""Source and sink URLs. `urlsplit` will not do: it takes one host, and its errors quote passwords."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from headrace_checkpoint import ConfigError

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*")
_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?")


@dataclass(frozen=True, slots=True, kw_only=True)
class Url:
    """A parsed URL. Printing it leaves out the credentials and the query, where secrets may be."""

    scheme: str
    authority: str
    path: str
    text: str = field(default="", repr=False, compare=False)  # As it was written, with its secrets.
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        scheme, separator, rest = text.strip().partition("://")
        if not separator or not _SCHEME.fullmatch(scheme):
            raise ConfigError(
                "a source or sink is a URL, such as kafka://localhost:9092/orders or sqlite:///orders.db"
            )
        rest, _, query = rest.partition("?")
        authority, _, path = rest.partition("/")
        credentials, _, authority = authority.rpartition("@")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        # The tail of a password, which must not be printed as if it were a host, a name or an option.
        is_cut = "@" in query and not credentials and not _are_hosts(authority)
        if authority and (is_cut or "@" in path or any("@" in key for key, _, _ in pairs)):
            raise ConfigError(
                f"the {scheme}:// URL is ambiguous: in a password or a name, "
                "write / as %2F, ? as %3F and @ as %40"
            )
        username, colon, password = credentials.partition(":")
        options = {unquote(key): unquote(value) for key, _, value in pairs}
        if len(options) < len(pairs):
            raise ConfigError(f"the {scheme}:// URL gives an option twice; keep one")
        return cls(
            scheme=scheme.lower(),
            authority=authority,
            text=text.strip(),
            path=unquote(path),
            username=unquote(username) or None,
            password=unquote(password) if colon else None,
            query=options,
        )

    def hosts(self, default_port: int) -> list[str]:
        """Each of the comma-separated addresses, as host:port."""
        if not _are_hosts(self.authority):
            raise ConfigError(
                f"the {self.scheme}:// URL needs host:port, as in {self.scheme}://localhost:{default_port}/name"
            )
        found = [_HOST.findall(address)[0] for address in self.authority.split(",")]
        return [f"{host}:{port or default_port}" for host, port in found]

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}/{self.path}"


def _are_hosts(authority: str) -> bool:
    matches = [_HOST.fullmatch(address) for address in authority.split(",")]
    return all(match and 0 < int(match[2] or 1) < 65536 for match in matches)
