"""Notices Debezium's envelopes among the values of another format."""

ADVICE = (
    "Use --format debezium to apply them to a replica of each table, or add --cdc history to keep them all."
)


def is_change_event(value: object) -> bool:
    if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
        value = value["payload"]
    if not (isinstance(value, dict) and isinstance(source := value.get("source"), dict)):
        return False
    return "op" in value and "after" in value and "connector" in source
