"""The OffsetForLeaderEpoch request, which aiokafka lacks. From version 3 on it needs only Describe."""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String

_CONSUMER = -1


class _Response(Response):  # type: ignore[misc]
    API_KEY = 23
    API_VERSION = 3
    _PARTITIONS = Array(("error_code", Int16), ("partition", Int32), ("epoch", Int32), ("end_offset", Int64))
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("topics", Array(("topic", String("utf-8")), ("partitions", _PARTITIONS))),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 23
    API_VERSION = 3
    RESPONSE_TYPE = _Response
    _PARTITIONS = Array(("partition", Int32), ("current_epoch", Int32), ("epoch", Int32))
    SCHEMA = Schema(
        ("replica_id", Int32), ("topics", Array(("topic", String("utf-8")), ("partitions", _PARTITIONS)))
    )


class EndOfEpoch(Request[_Request]):  # type: ignore[misc]
    API_KEY = 23

    def __init__(self, topics: list[tuple[str, list[tuple[int, int, int]]]]) -> None:
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(_CONSUMER, self._topics)
