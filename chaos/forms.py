"""What a route makes of its records: plain rows, one row for each key, several tables or a handler's work."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import msgspec

from chaos.brokers.base import PARTITIONS, Message
from chaos.ledger import record
from tests.support.debezium import Table, field

# A key's three records are this many keys apart, which puts them into different batches.
_KEYS_AT_A_TIME, _VERSIONS = 300, 3
_ID = re.compile(rb'"id":(\d+)')


def id_in(payload: bytes) -> int:
    return int(match[1]) if (match := _ID.search(payload)) else -1


class Form:
    """Each record becomes a row of one table."""

    settings: ClassVar[Mapping[str, str]] = {}
    is_keyed = is_routed = emits = False
    # The name of a function in `chaos.handlers` that takes the place of the sink.
    handler = ""
    has_orm = False
    # Of the run's rate. Some cost far more for each record, and NATS takes an outbox's one at a time.
    pace = 1.0

    def message(self, row: dict[str, Any]) -> Message:
        return Message(row["part"], None, msgspec.json.encode(row))

    def lasting(self, ids: range) -> int:
        """How many of these records nothing will replace."""
        return len(ids)

    def superseded(self, log: Iterable[int]) -> set[int]:
        """Those of the topic's records, given in its order, that must have no row in the end."""
        return set()


class Routed(Form):
    is_routed = True


class Orm(Form):
    handler, has_orm = "add_to_session", True
    pace = 0.4


class Outbox(Form):
    handler, emits = "insert_and_emit", True
    pace = 0.15


class Keyed(Form):
    """Every other record of a partition has a key of its own. The rest share theirs, which are negative."""

    settings: ClassVar[Mapping[str, str]] = {"key": "k", "key_from": "value"}
    is_keyed = True

    def message(self, row: dict[str, Any]) -> Message:
        return super().message({**row, "k": key_of(row["id"])})

    def lasting(self, ids: range) -> int:
        return sum(key_of(number) >= 0 for number in ids)

    def superseded(self, log: Iterable[int]) -> set[int]:
        shared = [number for number in log if key_of(number) < 0]
        newest = {key_of(number): number for number in shared}
        return set(shared) - {number for number in newest.values() if not self._deletes(number)}

    def _deletes(self, number: int) -> bool:
        return False


class Debezium(Keyed):
    """The same as change events, some of them deletes. A record's id is its place in the origin's log."""

    settings: ClassVar[Mapping[str, str]] = {"format": "debezium"}
    pace = 0.3
    _table = Table(
        "events",
        *(field(name, "int64") for name in ("k", "id", "part", "big")),
        field("ratio", "double"),
        field("note", "string"),
    )

    def message(self, row: dict[str, Any]) -> Message:
        number, key = row["id"], key_of(row["id"])
        operation = "d" if self._deletes(number) else "u" if key < 0 else "c"
        value = self._table.value(operation, {**row, "k": key}, lsn=number + 1)
        return Message(row["part"], self._table.key(k=key), value)

    def superseded(self, log: Iterable[int]) -> set[int]:
        return super().superseded(sorted(log))

    def _deletes(self, number: int) -> bool:
        return key_of(number) < 0 and number % 7 == 0


def key_of(number: int) -> int:
    """A key stays in one partition, as long as none is added."""
    index, partition = divmod(number, PARTITIONS)
    turn, is_shared = divmod(index, 2)
    if not is_shared:
        return number
    slot = turn // (_KEYS_AT_A_TIME * _VERSIONS) * _KEYS_AT_A_TIME + turn % _KEYS_AT_A_TIME
    return -1 - (slot * PARTITIONS + partition)


def payload_bytes(form: Form) -> int:
    return len(form.message(record(100_001, 0)).payload)


FORMS: Mapping[str, Form] = {
    "": Form(),
    "keyed": Keyed(),
    "routed": Routed(),
    "debezium": Debezium(),
    "orm": Orm(),
    "outbox": Outbox(),
}
