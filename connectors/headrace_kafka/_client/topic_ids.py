"""The Metadata request at version 10 (Kafka 2.8), the first that returns topic ids. aiokafka stops at 5."""

import base64
from io import BytesIO
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

_TEXT = CompactString("utf-8")
_NO_ID = bytes(16)


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> str:
        """As Kafka's own tools print it, or "" for a topic that has none."""
        value = data.read(16)
        return "" if value == _NO_ID else base64.urlsafe_b64encode(value).decode().rstrip("=")

    repr = staticmethod(repr)


def _struct(*fields: tuple[str, Any]) -> Any:
    return Schema(*fields, tagged_fields=())


_BROKER = _struct(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))
_PARTITION = _struct(
    ("error_code", Int16),
    ("partition", Int32),
    ("leader", Int32),
    ("leader_epoch", Int32),
    ("replicas", CompactArray(Int32)),
    ("isr", CompactArray(Int32)),
    ("offline_replicas", CompactArray(Int32)),
)
_TOPIC = _struct(
    ("error_code", Int16),
    ("topic", _TEXT),
    ("topic_id", _Uuid),
    ("is_internal", Boolean),
    ("partitions", CompactArray(_PARTITION)),
    ("authorized_operations", Int32),
)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = _struct(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(_BROKER)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", CompactArray(_TOPIC)),
        ("authorized_operations", Int32),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _Response
    SCHEMA = _struct(
        ("topics", CompactArray(_struct(("topic_id", _Uuid), ("topic", _TEXT)))),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
    )


class DescribeTopics(Request[MetadataRequest_v4 | _Request]):  # type: ignore[misc]
    """Creates nothing. An older broker answers with the same fields, but for `topic_id`."""

    API_KEY = 3

    def __init__(self, topics: list[str] | None) -> None:
        """None asks for all."""
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        if request_struct_class is _Request:
            topics = None if self._topics is None else [(_NO_ID, topic) for topic in self._topics]
            return _Request(topics, False, False, False)
        return request_struct_class(self._topics, False)
