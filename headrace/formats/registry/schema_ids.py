"""Finds a record's schema id: at the start of its payload, or in a header."""

from uuid import UUID

from headrace.contracts import Envelope, Reject
from headrace.formats.cursor import Cursor
from headrace.formats.errors import Malformed

from .client import SchemaId

HEADER_BYTES = 5  # A zero byte and an id, at the start of a payload.
ID_HEADER = "__value_schema_id"
_APICURIO_HEADERS = ("apicurio.value.globalId", "apicurio.value.contentId")


def has_prefix(payload: bytes) -> bool:
    return len(payload) >= HEADER_BYTES and not payload[0]


def id_in_prefix(payload: bytes) -> int:
    if not has_prefix(payload):
        raise Reject(
            "the payload does not start with a registry's header: a zero byte and a schema id. "
            f"Nor has the record a {ID_HEADER} header"
        )
    if (schema_id := int.from_bytes(payload[1:HEADER_BYTES], signed=True)) < 0:
        raise Reject(f"the payload's schema id is {schema_id}, which no registry gives out")
    return schema_id


def id_header(envelope: Envelope, payload: bytes) -> bytes | None:
    """The value of the header with the schema id. If there are several, the last was added last."""
    if not envelope.headers:
        return None
    headers = dict(envelope.headers)
    if (value := headers.get(ID_HEADER)) is None and not has_prefix(payload):
        for name in headers.keys() & _APICURIO_HEADERS:
            raise Reject(
                f"its schema id is in the header {name}, which is not read. Have the producer write "
                "Confluent's format, or read such records with schema_file"
            )
    return value


def read_id(cursor: Cursor) -> SchemaId:
    """The id or the GUID at the start of a header's value. Raises `Malformed`."""
    match cursor.take(1):
        case b"\0" if (number := int.from_bytes(cursor.take(4), signed=True)) >= 0:
            return number
        case b"\1":
            return UUID(bytes=cursor.take(16))
    raise Malformed("it holds neither a zero byte and a schema id, nor the byte 1 and a GUID")
