"""Calling the user's transform, and taking what it returns."""

import dataclasses
import inspect
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from headrace.contracts import Chunk, Record, Reject, UserCodeError
from headrace_checkpoint import Checkpoint, format_position

from .logical import UTC_1970

_AS_THEY_ARE = (bytes, bytearray, memoryview, datetime, date, time, timedelta, UUID, Decimal)


class Transform:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._wants_record = _wants_record(function)

    def apply(self, value: object, chunk: Chunk, index: int, checkpoint: Checkpoint) -> list[dict[str, Any]]:
        more = [record_of(chunk, index, value, checkpoint)] if self._wants_record else []
        try:
            result = self._function(value, *more)
            results = [] if result is None else result if isinstance(result, list) else [result]
            results = [item if type(item) is dict else _plain(item) for item in results]
        except Reject as reject:
            raise Reject(str(reject) or "the transform rejected it") from None
        except Exception as error:
            raise UserCodeError(
                f"the transform raised {type(error).__name__}: {error}, on {_place(chunk, index)}. "
                "Fix it, or raise headrace.Reject to make such a record a dead letter."
            ).at(record_of(chunk, index, value, checkpoint)) from error
        for item in results:
            if not isinstance(item, dict):
                raise UserCodeError(
                    f"the transform returned {type(item).__name__} for {_place(chunk, index)}. "
                    "Return a dict, a dataclass or a model, a list of them, or None to drop the record."
                )
        return results


def record_of(chunk: Chunk, index: int, value: object, checkpoint: Checkpoint, number: int = 0) -> Record:
    """`number` counts the values that one record gives."""
    envelope, position = chunk.envelope(index), chunk.positions[index]
    # The log's id tells this record from one at the same position of a recreated topic or a rewound log.
    log_id = checkpoint.log_id(chunk.topic, chunk.partition, position)
    return Record(
        id=f"{chunk.partition}/{log_id}/{format_position(position)}{f'#{number}' if number else ''}",
        topic=chunk.topic,
        partition=chunk.partition,
        position=position,
        key=envelope.key,
        value=value,
        timestamp=_timestamp(envelope.timestamp_ms),
        headers=envelope.headers,
    )


def _timestamp(milliseconds: int | None) -> datetime | None:
    try:
        return None if milliseconds is None else UTC_1970 + timedelta(milliseconds=milliseconds)
    except OverflowError:  # Producers set it, some of them in nanoseconds.
        return None


def _wants_record(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-ins, such as dict, have no signature.
        return False
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return len(positional) > 1 and positional[1].default is inspect.Parameter.empty


def _plain(item: object) -> object:
    """A dataclass, a msgspec struct or a Pydantic model as a dict. Anything else stays as it is."""
    if dataclasses.is_dataclass(item) or isinstance(item, msgspec.Struct) or hasattr(item, "model_dump"):
        return msgspec.to_builtins(item, builtin_types=_AS_THEY_ARE, enc_hook=_dump)
    return item


def _dump(item: Any) -> object:
    return Decimal(item) if isinstance(item, Decimal) else item.model_dump()


def _place(chunk: Chunk, index: int) -> str:
    return f"the record at position {format_position(chunk.positions[index])} of {chunk.partition}"
