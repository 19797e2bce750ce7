"""What a change data capture format says about a record, beside the values of its row."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

# The key of a table whose source has none. It is a digest of the change, so a repeated change has the same.
CHANGE_ID = "_change_id"
# The key of a table that has had only truncates, which do not tell its key.
UNKNOWN_KEY = "_unknown_key"


class Event(NamedTuple):
    """One change in another database.

    `key` has the values of the key's fields, as a row has them. `order` is its place in that database's log,
    such as `(lsn,)`, and orders the changes to one row. Without one, the order in the broker decides.

    `committed` is a place that the log had reached before the change was committed, if that is known.
    `time_ms` is when it was committed, or when its snapshot was taken, and `sent_us` when it was captured.

    A change of key is a delete that has `new_key`, and an upsert with the same order that has `old_key`.

    In a form that `has_deletes`, a delete has a record of its own, and one that `is_tombstone` follows it.
    An upsert that `replaces_table` is from a snapshot, and all rows from before that snapshot are to go.
    """

    action: Literal["upsert", "delete", "truncate"]
    key: Mapping[str, Any]
    order: tuple[int, ...] = ()
    committed: tuple[int, ...] = ()
    time_ms: int | None = None
    sent_us: int | None = None
    is_snapshot: bool = False
    new_key: Mapping[str, Any] | None = None
    old_key: Mapping[str, Any] | None = None
    has_deletes: bool = False
    is_tombstone: bool = False
    replaces_table: bool = False
