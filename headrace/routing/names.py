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
_NO_TABLE = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type = 'index'",
    "postgresql": """SELECT 1 FROM (SELECT CAST(? AS name) AS wanted) AS given WHERE EXISTS (
        SELECT 1 FROM pg_class WHERE relname = wanted AND relkind NOT IN ('r', 'p', 'v')
            AND pg_table_is_visible(oid)
        UNION SELECT 1 FROM pg_type WHERE typname = wanted AND typrelid = 0 AND typelem = 0
            AND typnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema()))""",
}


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
        plain = [texts]
        if qualifier := template.qualifier(values):
            plain.append([*texts[:-1], f"{self._safe(qualifier)}_{texts[-1]}"])
        for name in map(template.fill, plain):
            if self._fits(name) and not self._is_reserved(name) and not self._is_no_table(name):
                yield name
        digest = hashlib.sha256(dump_values(values).encode()).hexdigest()
        for length in _DIGEST_LENGTHS:
            yield self._with_suffix(texts, f"_{digest[:length]}")

    @property
    def _is_postgres(self) -> bool:
        return self.is_table and self.database.dialect == "postgresql"

    def _safe(self, text: str) -> str:
        """Dots, slashes, quotes and all else that could mean something become underscores."""
        return "".join(each if self._is_plain(each) else "_" for each in text)

    def _is_plain(self, character: str) -> bool:
        is_of_a_word = character == "-" or unicodedata.category(character)[0] in "LMN"
        return is_of_a_word and self.database.can_store(character)

    def _fits(self, name: str) -> bool:
        if not self._is_postgres:
            return all(len(part.encode()) <= _OTHER_BYTES for part in name.split("/"))
        # Where there is no schema of that name, what stands before a dot is part of the table's.
        return len(name.encode()) <= _POSTGRES_BYTES

    def _is_reserved(self, name: str) -> bool:
        return bool((_RESERVED_TABLE if self.is_table else _RESERVED_FOLDER).search(name))

    def _is_no_table(self, name: str) -> bool:
        """Whether an index, a sequence or a type has the name."""
        return self.is_table and bool(self.database.rows(_NO_TABLE[self.database.dialect], (name,)))

    def _with_suffix(self, texts: list[str], suffix: str) -> str:
        texts = [text[:_OTHER_BYTES] for text in texts]
        if self._is_reserved(self.template.fill([*texts[:-1], texts[-1] + suffix])):
            texts = [f"x{text}" for text in texts]
        while not self._fits(name := self.template.fill([*texts[:-1], texts[-1] + suffix])) and any(texts):
            longest = max(range(len(texts)), key=lambda index: len(texts[index]))
            texts[longest] = texts[longest][:-1]
        return name
