"""A guess at what a payload is, for when it cannot be read as the format that was given."""

import codecs
import json
from contextlib import suppress

_COMPRESSED = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "LZ4",
    b"\xff\x06\x00\x00sNaPpY": "Snappy",
    b"\x82SNAPPY\x00": "Snappy",
    b"\x78\x9c": "zlib",
}
_BY_TRANSFORM = "Use --format bytes, and a --transform that {}."
_REGISTRY_HEADER_BYTES = 5
_FIXED_BYTES = {1: 8, 5: 4}
_MOST_FIELD_NUMBER = 1 << 29


def guess(payload: bytes, *, offers_schemas: bool) -> tuple[str, str]:
    """Words that complete "it looks like", and a sentence on how to read that."""
    for magic, name in _COMPRESSED.items():
        if payload.startswith(magic):
            return f"{name} data", _BY_TRANSFORM.format("unpacks it")
    if payload.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16 text", _BY_TRANSFORM.format("decodes it")
    if payload.startswith(b"Obj\x01"):
        return "an Avro container file", _BY_TRANSFORM.format("reads its records")
    if payload.startswith(b"\0\0") and len(payload) > _REGISTRY_HEADER_BYTES:
        return _registered(
            int.from_bytes(payload[1:_REGISTRY_HEADER_BYTES]), payload[_REGISTRY_HEADER_BYTES:]
        )
    if _is_json(payload):
        return "JSON", "Use --format json."
    if (text := _text(payload)) is not None:
        if text.lstrip().startswith(("{", "[")):
            return "JSON that is cut off or malformed", "Fix its producer, or keep it with --format text."
        return "XML" if text.lstrip().startswith("<") else "plain text", "Use --format text."
    if offers_schemas:
        schema = "with the topic's own schema, or with --schema-file FILE"
    else:
        schema = "with --schema-file FILE"
    if _is_protobuf(payload):
        return "Protobuf", f"Use --format protobuf {schema}."
    return "binary data, perhaps Avro", f"Use --format avro {schema}, or keep it with --format bytes."


def _registered(schema_id: int, body: bytes) -> tuple[str, str]:
    # Protobuf has the index of its message first, nearly always a single zero.
    is_protobuf = body.startswith(b"\0") and _is_protobuf(body[1:])
    name = "JSON" if _is_json(body) else "Protobuf" if is_protobuf else "Avro"
    return (
        f"{name} from a schema registry, with the schema id {schema_id}",
        f"Use --format {name.lower()} --schema-registry URL.",
    )


def _is_json(payload: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(payload.decode("utf-8-sig")), dict | list)
    return False


def _text(payload: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        text = payload.decode()
        # A line end is also the tag of a Protobuf message's first field.
        if "".join(text.split()).isprintable() and not (text.startswith("\n") and _is_protobuf(payload)):
            return text
    return None


def _is_protobuf(payload: bytes) -> bool:
    """Whether it is a run of fields that ends exactly where the payload does."""
    at = 0
    with suppress(IndexError):
        while at < len(payload):
            tag, at = _varint(payload, at)
            number, wire_type = divmod(tag, 8)
            if not 0 < number < _MOST_FIELD_NUMBER or wire_type not in (0, 2, *_FIXED_BYTES):
                return False
            if wire_type in _FIXED_BYTES:
                at += _FIXED_BYTES[wire_type]
            else:
                value, at = _varint(payload, at)
                at += value if wire_type == 2 else 0
        return 0 < at == len(payload)
    return False


def _varint(payload: bytes, start: int) -> tuple[int, int]:
    """Its value and its end. Raises `IndexError` if it has no end within ten bytes."""
    digits, value, count = payload[start : start + 10], 0, 0
    while digits[count] & 0x80:
        value |= (digits[count] & 0x7F) << 7 * count
        count += 1
    return value | digits[count] << 7 * count, start + count + 1
