"""For a keyed destination: which change last wrote or deleted each key. All runs in the caller's transaction.

`headrace_key_origins` numbers what many versions share. Its row with no partition stands for the destination
itself, and holds the version of the last truncate.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from headrace_checkpoint.databases.base import Database
from headrace_checkpoint.errors import HeadraceError
from headrace_checkpoint.positions import Position
from headrace_checkpoint.versions import Origin, Version

from .key_rows import DIGEST_BYTES, PROBES, digest_in, pack, salt_of, slot_of, unpack

_DESTINATION = Origin("", "", "", "")
_LOCK = int.from_bytes(b"keys")
_PAGE_ROWS = 10_000
_OF_DESTINATION = "origin IN (SELECT id FROM headrace_key_origins WHERE destination = ?)"
_Row = tuple[int, int, int | None, bytes]


class Reached(NamedTuple):
    """The furthest that the changes from an origin have shown another database's log and clock to be.

    `position` is that of the last record in a form whose deletes have records of their own.
    """

    committed: tuple[int, ...] = ()
    time_ms: int = 0
    position: Position = ()


class KeyVersions:
    """For one transaction, which starts with `read` or `claim`."""

    def __init__(self, database: Database, destination: str) -> None:
        self._database = database
        self._destination = destination
        self._is_postgres = database.dialect == "postgresql"
        self._numbers: dict[Origin, int] = {}
        self._origins: dict[int, Origin] = {}
        self._salt = 0
        self._now_s: float | None = None
        self._probes: dict[int, int] = {}  # Of the keys whose first slot is another's.
        self._taken: set[int] = set()  # The slots that were looked at, for any key.
        self._inserted: dict[int, Version] = {}  # By `claim`, on the guess that they will be applied.
        self.truncated: Version | None = None
        self.reached: dict[Origin, Reached] = {}

    def read(self, digests: Iterable[int]) -> dict[int, Version]:
        """The versions of those keys that have one."""
        self._load()
        return self._find(dict.fromkeys(digests), is_claim=False) if self._numbers else {}

    def claim(self, likely: Mapping[int, Version], *, alone: bool = False) -> dict[int, Version]:
        """The same, with the keys locked until the transaction ends, or if `alone` the whole destination.

        `likely` has the version that each key is expected to get. Call `store` before the commit.
        """
        self._load()
        number = self._number(_DESTINATION)
        if self._is_postgres:
            function = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
            self._database.run(f"SELECT {function}({_LOCK}, {number})")
            self._load()  # A truncate may have come first.
        return self._find(likely, is_claim=self._is_postgres and not alone)

    def store(self, versions: Mapping[int, Version]) -> None:
        """For keys that this transaction has claimed. Any other of those stays as it was."""
        self._delete([self._slot(digest) for digest in self._inserted.keys() - versions.keys()])
        changed = {key: version for key, version in versions.items() if self._inserted.get(key) != version}
        self._upsert(self._rows(changed), "")
        self._inserted = {}

    def scan(self) -> Iterator[dict[int, Version]]:
        """All the destination's versions, a page at a time."""
        query = f"""SELECT slot, origin, version FROM headrace_key_versions
            WHERE slot >= ? AND {_OF_DESTINATION} ORDER BY slot LIMIT {_PAGE_ROWS}"""
        first = -(1 << 63)
        while first < 1 << 63 and (rows := self._database.rows(query, (first, self._destination))):
            page = {}
            for slot, number, packed in rows:
                digest = digest_in(slot, packed, self._salt)
                page[digest] = self._unpack(number, packed)
                if slot != self._slot(digest):
                    self._probes[digest] = (slot - slot_of(digest, self._salt, 0)) % PROBES
            yield page
            first = rows[-1][0] + 1

    def truncate(self, version: Version, survives: Callable[[Version], bool]) -> None:
        """With the destination claimed alone: note a truncate, and drop the versions that it outdates."""
        self._note(_DESTINATION, [self._number(version.origin), pack(version, 0, 0, self._number).hex()])
        for page in self.scan():
            self._delete([self._slot(digest) for digest, each in page.items() if not survives(each)])

    def reach(self, origin: Origin, reached: Reached) -> None:
        self._note(origin, reached)

    def expire(self, keep_s: float, most: int) -> None:
        """Forget some keys that were deleted `keep_s` ago, and as long before any dead letter was made."""
        until = self._now()
        for ingest in {origin.ingest for origin in self._numbers}:
            query = "SELECT at FROM headrace_dead_letters WHERE ingest = ? ORDER BY id LIMIT 1"
            until = min([until, *(at for (at,) in self._database.rows(query, (ingest,)))])
        query = f"""SELECT slot FROM headrace_key_versions WHERE deleted_at < ? AND {_OF_DESTINATION}
            LIMIT {most} {"FOR UPDATE SKIP LOCKED" * self._is_postgres}"""
        rows = self._database.rows(query, (int(until - keep_s) // 60, self._destination))
        self._delete([slot for (slot,) in rows], unless_followed=True)

    def _now(self) -> float:
        if self._now_s is None:
            [(self._now_s,)] = self._database.rows("SELECT {now}")
        return float(self._now_s)

    def _load(self) -> None:
        query = "SELECT id, part, log_id, ingest, epoch, note FROM headrace_key_origins WHERE destination = ?"
        rows = self._database.rows(query, (self._destination,))
        self._origins = {number: Origin(*facts) for number, *facts, _ in rows}
        self._numbers = {origin: number for number, origin in self._origins.items()}
        self._salt = salt_of(self._numbers.get(_DESTINATION, 0))
        for number, *_, note in rows:
            if note is not None:
                first, second, *rest = json.loads(note)
                if self._origins[number] == _DESTINATION:
                    self.truncated = self._unpack(first, bytes.fromhex(second))
                else:
                    self.reached[self._origins[number]] = Reached(tuple(first), second, *map(tuple, rest))

    def _number(self, origin: Origin) -> int:
        if origin not in self._numbers:
            self._database.run(
                """INSERT INTO headrace_key_origins (destination, part, log_id, ingest, epoch)
                VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
                (self._destination, *origin),
            )
            self._load()
        return self._numbers[origin]

    def _origin(self, number: int) -> Origin:
        if number not in self._origins:
            self._load()
        return self._origins[number]

    def _note(self, origin: Origin, note: object) -> None:
        query = "UPDATE headrace_key_origins SET note = ? WHERE id = ?"
        self._database.run(query, (json.dumps(note), self._number(origin)))

    def _unpack(self, number: int, packed: bytes) -> Version:
        return unpack(self._origin(number), packed, self._origin)

    def _slot(self, digest: int) -> int:
        return slot_of(digest, self._salt, self._probes.get(digest, 0))

    def _find(self, keys: Mapping[int, Version | None], *, is_claim: bool) -> dict[int, Version]:
        found, wanted = {}, list(keys)
        while wanted:
            slots = {self._slot(digest): digest for digest in wanted}
            waiting = [d for d in wanted if slots[self._slot(d)] != d] if len(slots) < len(wanted) else []
            if is_claim:
                likely = {digest: version for digest in slots.values() if (version := keys[digest])}
                # A row that exists is locked and not written. In one order, so that two cannot deadlock.
                for (slot,) in self._upsert(sorted(self._rows(likely)), "WHERE false RETURNING slot"):
                    self._inserted[slots[slot]] = likely[slots[slot]]
            unknown = [slot for slot, digest in slots.items() if digest not in self._inserted]
            query = f"SELECT slot, origin, version FROM headrace_key_versions WHERE {self._among()}"
            others = slots.keys() & self._taken
            for slot, number, packed in self._database.rows(query, (json.dumps(unknown),)) if unknown else ():
                if number not in self._origins:
                    self._load()
                if number in self._origins and digest_in(slot, packed, self._salt) == slots[slot]:
                    found[slots[slot]] = self._unpack(number, packed)
                    others.discard(slot)
                else:
                    others.add(slot)
            self._taken.update(slots)
            for slot in others:
                self._probes[slots[slot]] = self._probes.get(slots[slot], 0) + 1
                if self._probes[slots[slot]] == PROBES:
                    raise HeadraceError(f"{PROBES + 1} keys of {self._destination} have alike digests")
            wanted = waiting + [slots[slot] for slot in others]
        return found

    def _rows(self, versions: Mapping[int, Version]) -> list[_Row]:
        salt, probes, number_of = self._salt, self._probes, self._number
        return [
            (
                slot_of(digest, salt, probe := probes.get(digest, 0)),
                self._numbers.get(version.origin) or number_of(version.origin),
                int(self._now() // 60) if version.is_delete else None,
                pack(version, digest, probe, number_of),
            )
            for digest, version in versions.items()
        ]

    def _upsert(self, rows: Sequence[_Row], ending: str) -> list[tuple[int]]:
        statement = f"""INSERT INTO headrace_key_versions SELECT %s ON CONFLICT (slot) DO UPDATE
            SET (origin, deleted_at, version) = (excluded.origin, excluded.deleted_at, excluded.version)
            {ending}"""
        if not (rows and self._is_postgres):
            self._database.run_many(statement % "?, ?, ?, ? WHERE true", rows)
            return []
        # Each column travels as one text: a parameter for each value costs several times as much.
        source = """s::bigint, o::integer, nullif(d, 'None')::integer, decode(v, 'hex') FROM unnest(
            string_to_array(?, ','), string_to_array(?, ','), string_to_array(?, ','), string_to_array(?, ',')
        ) AS given (s, o, d, v)"""
        *numbers, packed = zip(*rows, strict=True)
        columns = [*(",".join(map(str, column)) for column in numbers), ",".join(map(bytes.hex, packed))]
        if not ending:
            self._database.run(statement % source, columns)
            return []
        return self._database.rows(statement % source, columns)

    def _among(self) -> str:
        if self._is_postgres:
            return "slot = ANY(translate(?, '[]', '{{}}')::bigint[])"
        return "slot IN (SELECT value FROM json_each(?))"

    def _delete(self, slots: Sequence[int], *, unless_followed: bool = False) -> None:
        if slots:
            # A key in the next slot may be found only by way of this one.
            alone = (
                "AND NOT EXISTS (SELECT 1 FROM headrace_key_versions AS next WHERE next.slot = old.slot + 1)"
            )
            query = (
                f"DELETE FROM headrace_key_versions AS old WHERE {self._among()} {alone * unless_followed}"
            )
            self._database.run(query, (json.dumps(slots),))


def forget_versions(database: Database, destination: str) -> None:
    if database.rows("SELECT 1 FROM headrace_key_origins WHERE destination = ? LIMIT 1", (destination,)):
        database.run(f"DELETE FROM headrace_key_versions WHERE {_OF_DESTINATION}", (destination,))
        database.run("DELETE FROM headrace_key_origins WHERE destination = ?", (destination,))


def rename_versions(database: Database, old: str, new: str) -> None:
    if database.rows("SELECT 1 FROM headrace_key_origins WHERE destination = ? LIMIT 1", (old,)):
        forget_versions(database, new)
        database.run("UPDATE headrace_key_origins SET destination = ? WHERE destination = ?", (new, old))


def has_rows(database: Database, destination: str) -> bool:
    """Whether any key's last change wrote a row."""
    query = f"SELECT 1 FROM headrace_key_versions WHERE deleted_at IS NULL AND {_OF_DESTINATION} LIMIT 1"
    return bool(database.rows(query, (destination,)))


def copy_versions(old: Database, destination: str, new: Database, new_destination: str) -> None:
    source = KeyVersions(old, destination)
    source.read(())
    if source.truncated:
        (target := KeyVersions(new, new_destination)).claim({}, alone=True)
        target.truncate(source.truncated, lambda version: True)
    for page in source.scan():
        _add(new, new_destination, page)


def migrate_versions(database: Database, table: str) -> None:
    """Take over the rows of format 1, which had text for all three of destination, digest and version."""
    query = f"""SELECT destination, digest, version FROM {table} WHERE (destination, digest) > (?, ?)
        ORDER BY destination, digest LIMIT {_PAGE_ROWS}"""
    after = ("", "")
    while rows := database.rows_as_stored(query, after):
        pages: dict[str, dict[int, Version]] = {}
        for destination, digest, text in rows:
            if fields := json.loads(text):
                partition, log_id, position, time_ms, ingest, epoch = fields
                version = Version(Origin(partition, log_id, ingest, epoch), tuple(position), time_ms)
                pages.setdefault(destination, {})[int(digest[: 2 * DIGEST_BYTES], 16)] = version
        for destination, page in pages.items():
            _add(database, destination, page)
        after = rows[-1][:2]


def _add(database: Database, destination: str, versions: Mapping[int, Version]) -> None:
    (target := KeyVersions(database, destination)).claim(versions, alone=True)
    target.store(versions)


def has_text_keys(database: Database, ingest: str) -> bool:
    """Whether the ingest began in format 1, when no record's key was decoded."""
    query = "SELECT 1 FROM headrace_ingests WHERE ingest = ? AND has_text_keys = 1"
    return bool(database.rows(query, (ingest,)))
