"""Fetches schemas from a Confluent-compatible registry.

Whose fault a failure is decides what becomes of the record. An outage is `Unavailable` and a wrong URL or
credential a `ConfigError`, and neither makes a dead letter. Only the registry's own word that it has no such
schema does.
"""

import importlib.util
import ssl
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar
from urllib.parse import quote
from uuid import UUID

import msgspec

from headrace.contracts import Url, is_loopback
from headrace.formats.codec import BadSchema
from headrace_checkpoint import ConfigError, HeadraceError, ThirdPartyUnavailable

T = TypeVar("T")
SchemaId: TypeAlias = int | UUID

_TIMEOUT_S = 10.0
_MOST_ANSWER_BYTES = 16 << 20
_MOST_REFERENCES = 256
_MOST_SUBJECTS, _MOST_LATER_VERSIONS = 16, 64
_PORTS = {"http": 80, "https": 443}
_NO_SUCH_SUBJECT_VERSION_OR_SCHEMA = (40401, 40402, 40403)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


class Unregistered(Exception):
    """The registry answered that it has no such schema."""


class Document(NamedTuple):
    """A schema's text. `name` is what a reference calls it, and is empty for the one that was asked for."""

    name: str
    text: str


class Version(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _ContextId(msgspec.Struct):
    id: int
    context: str = "."


class _Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Error(msgspec.Struct):
    error_code: int


def registry_url(value: object) -> Url:
    expected = "a URL such as https://user:password@host:8081, with / ? @ in a password as %2F %3F %40"
    try:
        url = value if isinstance(value, Url) else Url.parse(str(value))
        [address] = url.hosts(_PORTS[url.scheme])
        address.encode("idna")
    except (ConfigError, KeyError, ValueError):
        raise ValueError(expected) from None
    # An @ in the path means that a part of the password was taken for the host.
    if url.query or "@" in url.path or not str(value).strip().isprintable():
        raise ValueError(expected)
    return url


class Registry:
    """A registry's client. It connects for each request, since a pipeline makes few."""

    def __init__(self, url: Url, *, allow_cleartext: bool = False) -> None:
        if (
            (url.username or url.password)
            and url.scheme == "http"
            and not (allow_cleartext or is_loopback(url.authority))
        ):
            raise ConfigError(
                f"the schema registry's password would go to {url.authority} unencrypted, so it was not "
                "sent. Use https://, or allow_cleartext=true if that network can be trusted."
            )
        if importlib.util.find_spec("httpx") is None:
            raise ConfigError("schema_registry needs httpx: pip install 'headrace[registry]'")
        self._url = url
        self._label = f"the schema registry at {url.scheme}://{url.authority}"
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        self._login = (url.username or "", url.password or "") if url.username or url.password else None

    def check(self) -> None:
        """Raise unless a registry answers at the URL, and takes the credentials."""
        self._parse_response(*self._request("schemas/types"), list[str])

    def fetch(self, key: SchemaId | Version, schema_type: str, *, references: bool) -> Sequence[Document]:
        """The schemas that one refers to, dependencies first, and last the schema itself."""
        schema = self._get(_path(key))
        if (found := schema.schema_type or "AVRO") != schema_type:
            raise BadSchema(f"for the format {found.lower()}, not {schema_type.lower()}")
        documents: list[Document] = []
        if references:
            self._follow(schema, documents, set())
        return [*documents, Document("", schema.schema)]

    def later_versions(self, schema_id: SchemaId) -> Sequence[Version]:
        """The versions that follow a schema in each subject that has it, oldest first."""
        ids = [schema_id]
        if isinstance(schema_id, UUID):
            # The same number means another schema in another context.
            ids = [
                each.id for each in self._list(f"{_path(schema_id)}/ids", _ContextId) if each.context == "."
            ]
        owns = [own for number in ids[:1] for own in self._list(f"{_path(number)}/versions", Version)]
        later: list[Version] = []
        for own in owns[:_MOST_SUBJECTS]:
            numbers = self._list(f"subjects/{quote(own.subject, safe='')}/versions", int)
            later += [Version(own.subject, number) for number in sorted(numbers) if number > own.version]
        # The newest is always among them, so that registering the writer's schema always helps.
        return later[: _MOST_LATER_VERSIONS - 1] + later[_MOST_LATER_VERSIONS - 1 :][-1:]

    def _list(self, path: str, item: type[T]) -> list[T]:
        """Empty if the registry lacks or forbids the listing, since one record must not stop an ingest."""
        try:
            return self._parse_response(*self._request(path), list[item])  # type: ignore[valid-type]
        except ConfigError:
            self.check()
            return []

    def _follow(self, schema: _Schema, documents: list[Document], seen: set[str]) -> None:
        for reference in schema.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > _MOST_REFERENCES:
                raise BadSchema(f"made of more than {_MOST_REFERENCES} references")
            try:
                other = self._get(_path(Version(reference.subject, reference.version)))
            except Unregistered:
                raise Unregistered(f"version {reference.version} of {reference.subject!r}") from None
            self._follow(other, documents, seen)
            documents.append(Document(reference.name, other.schema))

    def _get(self, path: str) -> _Schema:
        status, body = self._request(path)
        if status == 404:
            # Any web server says 404 to a wrong URL, and that must not turn a topic into dead letters.
            if _error_code(body) not in _NO_SUCH_SUBJECT_VERSION_OR_SCHEMA:
                self.check()
            raise Unregistered
        return self._parse_response(status, body, _Schema)

    def _parse_response(self, status: int, body: bytes, shape: type[T]) -> T:
        if status in (401, 403):
            raise ConfigError(
                f"{self._label} refused the credentials (HTTP {status}). "
                "Give schema_registry a user and a password that may read schemas."
            )
        if status >= 500 or status in (408, 429):
            raise ThirdPartyUnavailable("the schema registry", f"{self._label} answered HTTP {status}")
        try:
            if status == 200:
                return msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            pass
        # The body is not shown, because a proxy's may repeat the request's headers.
        raise ConfigError(
            f"{self._label} did not answer as a Confluent-compatible one does (HTTP {status}). "
            "Check the scheme, the port and the path of schema_registry."
        )

    def _request(self, path: str) -> tuple[int, bytes]:
        """No redirect is followed, since the credentials would go along."""
        import httpx

        target = "/".join(filter(None, [quote(self._url.path.strip("/")), path]))
        # Loading the authorities takes longer than a request.
        verify = ssl.create_default_context() if self._url.scheme == "https" else False
        try:
            with (
                httpx.Client(auth=self._login, verify=verify, timeout=_TIMEOUT_S, trust_env=False) as client,
                client.stream(
                    "GET", f"{self._url.scheme}://{self._url.authority}/{target}", headers=self._headers
                ) as response,
            ):
                body = bytearray()
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) >= _MOST_ANSWER_BYTES:
                        break
                return response.status_code, bytes(body)
        except httpx.RequestError as error:
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> HeadraceError:
        while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
            error = cause
        if isinstance(error, ssl.SSLCertVerificationError):
            return ConfigError(
                f"the certificate of {self._label} is not trusted: {error.verify_message}. "
                "For a private authority, set SSL_CERT_FILE to its certificate."
            )
        if isinstance(error, ssl.SSLError) and error.reason in _NOT_TLS:
            return ConfigError(f"{self._label} does not speak TLS. Try http://.")
        why = getattr(error, "strerror", None) or type(error).__name__
        return ThirdPartyUnavailable("the schema registry", f"{self._label} does not answer: {why}")


def _path(key: SchemaId | Version) -> str:
    if isinstance(key, Version):
        # A soft-deleted version still describes the records that were written with it.
        return f"subjects/{quote(key.subject, safe='')}/versions/{key.version}?deleted=true"
    return f"schemas/{'guids' if isinstance(key, UUID) else 'ids'}/{key}"


def _error_code(body: bytes) -> int | None:
    try:
        return msgspec.json.decode(body, type=_Error).error_code
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
