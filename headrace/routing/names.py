"""Gives each route a name that is safe wherever it goes, and that no other route has."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from headrace_checkpoint import Database

from .template import Template, Values, dump_values

# The databases' own, the metastore's, and the index that PostgreSQL makes for another route's key.
_RESERVED_TABLE = re.compile(r"(?:^|\.)(?:pg_|sqlite_|headrace_|information_schema\.)|_pkey$", re.IGNORECASE)
# Beside a folder in S3, its stages wait here.
_RESERVED_FOLDER = re.compile(r"(?:^|/)_headrace(?:/|$)", re.IGNORECASE)
_POSTGRES_BYTES, _OTHER_BYTES = 63, 200
_DIGEST_LENGTHS = (8, 16, 32)
_IN_SQLITE = "SELECT type <> 'index' FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type <> 'trigger'"
_IN_POSTGRES = """SELECT is_table FROM (
        SELECT relname AS name, relnamespace AS space, relkind IN ('r', 'p', 'v') AS is_table FROM pg_class
        UNION ALL SELECT typname, typnamespace, false FROM pg_type WHERE typrelid = 0 AND typelem = 0
    ) AS things JOIN pg_namespace ON pg_namespace.oid = space
    WHERE (name = ? AND nspname = ANY (current_schemas(false))) OR (nspname = ? AND name = ?)"""


def plain(text: str) -> str:
    """Dots, slashes, quotes and all else that could mean something become underscores."""
    return "".join(each if each == "-" or unicodedata.category(each)[0] in "LMN" else "_" for each in text)


@dataclass(frozen=True, slots=True)
class Naming:
    """`is_table` says that the names are those of tables in `database`, which is the metastore's."""

    template: Template
    database: Database
    is_table: bool

    def fold(self, name: str) -> str:
        """Equal for two names that the destination may take for one."""
        if self._is_postgres:
            return name
        return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())

    def candidates(self, values: Values) -> Iterator[str]:
        """Names for a route, the plainest first. Call it in a transaction."""
        template = self.template
        if not (texts := list(map(self._safe, template.texts(values)))):
            yield template.fill([])
            return
        spellings = [texts]
        if qualifier := template.qualifier(values):
            spellings.append([*texts[:-1], f"{self._safe(qualifier)}_{texts[-1]}"])
        for name in map(template.fill, spellings):
            if self._fits(name) and not self._is_reserved(name) and all(self._namesakes(name)):
                yield name
        digest = hashlib.sha256(dump_values(values).encode()).hexdigest()
        for length in _DIGEST_LENGTHS:
            yield self._with_suffix(texts, f"_{digest[:length]}")

    def is_foreign(self, name: str) -> bool:
        """Whether a table of this name exists, and nothing but a producer's word says that it is meant."""
        template = self.template
        is_bare = not any(character.isalnum() for character in "".join(template.literals))
        return (
            is_bare and {p.source for p in template.parts} <= {"field", "key"} and any(self._namesakes(name))
        )

    @property
    def _is_postgres(self) -> bool:
        return self.is_table and self.database.dialect == "postgresql"

    def _safe(self, text: str) -> str:
        return "".join(each if self.database.can_store(each) else "_" for each in plain(text))

    def _fits(self, name: str) -> bool:
        if not self._is_postgres:
            return all(len(part.encode()) <= _OTHER_BYTES for part in name.split("/"))
        if len(name.encode()) <= _POSTGRES_BYTES:
            return True
        # Where there is no schema of that name, what stands before a dot is part of the table's.
        schema, _, table = name.partition(".")
        query = "SELECT 1 FROM pg_namespace WHERE CAST(nspname AS text) = ?"
        return 0 < len(table.encode()) <= _POSTGRES_BYTES and bool(self.database.rows(query, (schema,)))

    def _is_reserved(self, name: str) -> bool:
        return bool((_RESERVED_TABLE if self.is_table else _RESERVED_FOLDER).search(name))

    def _namesakes(self, name: str) -> list[bool]:
        """For each table, view, index, sequence or type of this name, whether it is one of the first two."""
        if not self.is_table:
            return []
        if not self._is_postgres:
            return [bool(is_table) for (is_table,) in self.database.rows(_IN_SQLITE, (name,))]
        schema, _, table = name.partition(".")
        return [is_table for (is_table,) in self.database.rows(_IN_POSTGRES, (name, schema, table))]

    def _with_suffix(self, texts: list[str], suffix: str) -> str:
        texts = [text[:_OTHER_BYTES] for text in texts]
        if self._is_reserved(self.template.fill([*texts[:-1], texts[-1] + suffix])):
            texts = [f"x{text}" for text in texts]
        while not self._fits(name := self.template.fill([*texts[:-1], texts[-1] + suffix])) and any(texts):
            longest = max(range(len(texts)), key=lambda index: len(texts[index]))
            texts[longest] = texts[longest][:-1]
        return name
