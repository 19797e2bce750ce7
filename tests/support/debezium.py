"""Records in the form that Debezium's PostgreSQL connector and Connect's JSON converter give them."""

from typing import Any

import msgspec

COMMITTED_MS = 1_767_225_600_000


def field(name: str, type: str, logical: str | None = None, **parameters: object) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": type, "optional": True}
    if logical:
        schema |= {"name": logical, "version": 1}
    if "precision" in parameters:
        parameters["connect.decimal.precision"] = parameters.pop("precision")
    if parameters:
        schema["parameters"] = {key: str(value) for key, value in parameters.items()}
    return schema | {"field": name}


def struct(name: str, *fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "struct", "fields": fields, "optional": True, "name": name}


_SOURCE = struct(
    "io.debezium.connector.postgresql.Source",
    *(field(name, "string") for name in ("version", "connector", "name")),
    field("ts_ms", "int64"),
    field("snapshot", "string", "io.debezium.data.Enum", allowed="true,first,last,false,incremental"),
    *(field(name, "string") for name in ("db", "sequence")),
    *(field(name, "int64") for name in ("ts_us", "ts_ns")),
    *(field(name, "string") for name in ("schema", "table")),
    *(field(name, "int64") for name in ("txId", "lsn", "xmin")),
)
_TRANSACTION = struct(
    "event.block",
    field("id", "string"),
    field("total_order", "int64"),
    field("data_collection_order", "int64"),
)


class Table:
    def __init__(
        self, name: str, *fields: dict[str, Any], schema: str = "public", has_schemas: bool = True
    ) -> None:
        self.name, self.schema, self.topic = name, schema, f"shop.{schema}.{name}"
        self._fields, self._has_schemas = fields, has_schemas
        self._row = struct(f"{self.topic}.Value", *fields)
        parts = {"before": self._row, "after": self._row, "source": _SOURCE, "transaction": _TRANSACTION}
        envelope = struct(
            f"{self.topic}.Envelope",
            *(part | {"field": name} for name, part in parts.items()),
            field("op", "string"),
            *(field(name, "int64") for name in ("ts_ms", "ts_us", "ts_ns")),
        )
        self._envelope = msgspec.Raw(msgspec.json.encode(envelope))

    def key(self, **values: object) -> bytes:
        fields = (each for name in values for each in self._fields if each["field"] == name)
        return self._encode(struct(f"{self.topic}.Key", *fields), values)

    def unwrapped(self, row: dict[str, Any]) -> bytes:
        return self._encode(self._row, row)

    def value(
        self,
        op: str,
        row: dict[str, Any] | None,
        lsn: int,
        *,
        sent_us: int = 0,
        before: Any = None,
        **source: object,
    ) -> bytes:
        """`sent_us` is how long after its commit it was captured."""
        at_ms = COMMITTED_MS + lsn
        sent_us += at_ms * 1000
        payload = {
            "before": row if op == "d" else before,
            "after": None if op == "d" else row,
            "source": {
                "version": "3.3.1.Final",
                "connector": "postgresql",
                "name": "shop",
                "ts_ms": at_ms,
                "snapshot": "true" if op == "r" else "false",
                "db": "shop",
                "sequence": f'[null,"{lsn}"]' if op == "r" else f'["{lsn - 1}","{lsn}"]',
                "ts_us": at_ms * 1000,
                "ts_ns": at_ms * 10**6,
                "schema": self.schema,
                "table": self.name,
                "txId": lsn,
                "lsn": lsn,
                "xmin": None,
                **source,
            },
            "transaction": None,
            "op": op,
            "ts_ms": sent_us // 1000,
            "ts_us": sent_us,
            "ts_ns": sent_us * 1000,
        }
        return self._encode(self._envelope, payload)

    def _encode(self, schema: object, payload: object) -> bytes:
        return msgspec.json.encode({"schema": schema, "payload": payload} if self._has_schemas else payload)
