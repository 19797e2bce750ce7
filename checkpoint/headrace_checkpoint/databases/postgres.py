"""PostgreSQL, through psycopg 3. Settings are made per transaction, so a pooler may sit in between."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any, ClassVar
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo, TransactionStatus
from psycopg.rows import tuple_row

from headrace_checkpoint.errors import Busy, ConfigError, Overtime, Unavailable, UnknownOption

from .base import ANY_CLIENT, LOCK_TIMEOUT_S, Database, TransactionEnded
from .postgres_login import defaults, login_failure
from .postgres_stalls import Connection, Watch

_DEFINITIONS_LOCK = int.from_bytes(b"headrace")
_BUSY = ("55P03", "40001", "40P01")
# Connection, resources (a full disk), operator intervention, system errors, a standby, an idle time-out.
_OUTAGES = ("08", "53", "57", "58", "25006", "25P03", "25P04")
# Notice a dead peer in about half a minute, not in the kernel's two hours.
_LIVENESS = {
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}

# Every stronger setting is left alone; with `off` we would acknowledge what a crash can still undo.
BEGIN_WRITING = f"""
    SELECT set_config('lock_timeout', '{LOCK_TIMEOUT_S}s', true),
        CASE WHEN current_setting('synchronous_commit') = 'off'
            THEN set_config('synchronous_commit', 'on', true) END"""
# The server may not have heard that we gave up a connection, and would keep its locks for good. A commit that
# waits for a standby is spared: ending it would show rows that no standby has.
_END_ABANDONED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()
        AND application_name = %s AND xact_start IS NOT NULL AND wait_event IS DISTINCT FROM 'SyncRep'"""
# A held cursor is run at COMMIT, and this one fails, so nobody can commit until it is closed.
_GUARD_SETTING = "headrace.a_handler_must_not_commit"
OPEN_GUARD = f"DECLARE headrace_guard CURSOR WITH HOLD FOR SELECT current_setting('{_GUARD_SETTING}')"
GUARD_SIGNS = (_GUARD_SETTING, "headrace_guard", "Transaction context")
_GRANTS = """
    SELECT format('GRANT %%s ON %%I TO %%s', privilege_type, %s::text,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = to_regclass(%s) AND pg_get_userbyid(grantee) <> current_user"""
_HOME = {
    "cluster": "SELECT system_identifier FROM pg_control_system()",
    "database": "SELECT oid FROM pg_database WHERE datname = current_database()",
    # A dump that is restored into another schema, or over the original, makes new tables.
    "table": "SELECT 'headrace_ingests'::regclass::oid",
    # A promoted standby and a restored base backup start a new one.
    "timeline": "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) WHERE NOT pg_is_in_recovery()",
}


class Postgres(Database):
    dialect = "postgresql"
    driver_error = psycopg.Error
    fragments: ClassVar[Mapping[str, str]] = {
        "now": "date_part('epoch', clock_timestamp())",
        "bytes": "BYTEA",
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "rowid": "BIGINT",
        "share": "FOR SHARE",
        "lock": "FOR UPDATE",
    }

    def __init__(self, url: str, client: str) -> None:
        given = _parse(url)
        self._schema, self._has_seen_schema = given.pop("schema", None), False
        timeout = {} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": 5}
        self._parameters = {**timeout, **_LIVENESS, **given, "application_name": client}
        self._parameters["client_encoding"] = "utf8"
        self._watch = Watch(self._check_reachable)
        self._may_have_left_locks = False
        hosts, ports = (str(given.get(key, "")).split(",") for key in ("host", "port"))
        place = ",".join(":".join(filter(None, pair)) for pair in zip_longest(hosts, ports))
        super().__init__(f"PostgreSQL at {place or 'its default address'}/{given.get('dbname', '')}")

    def _check_reachable(self) -> Connection:
        return Connection.connect(prepare_threshold=None, **defaults(self._parameters), **self._parameters)

    def _connect(self) -> Connection:
        try:
            return self._watch.connect()
        except psycopg.Error as error:
            is_mistake = isinstance(error, psycopg.ProgrammingError)
            raise login_failure(str(error), self.label, is_mistake=is_mistake) from None

    def _enter_schema(self) -> None:
        self.rows("SELECT set_config('search_path', quote_ident(?), true)", (self._schema,))
        if not self._has_seen_schema and self.rows("SELECT current_schema()") == [(None,)]:
            raise ConfigError(
                f"{self.label} has no schema {self._schema!r} that this user may use. Create it, or grant "
                "USAGE on it."
            )
        self._has_seen_schema = True

    @contextmanager
    def _transaction(self, read_only: bool) -> Iterator[None]:
        if self._connection is not None and self._connection.closed:
            self._abandon_connection()
        connection = self.connection
        if self._may_have_left_locks:
            with suppress(psycopg.errors.InsufficientPrivilege), connection.transaction():
                connection.execute(_END_ABANDONED, (self._parameters["application_name"],))
            self._may_have_left_locks = False
        levels = psycopg.IsolationLevel
        connection.isolation_level = levels.REPEATABLE_READ if read_only else levels.READ_COMMITTED
        with connection.transaction():
            if not read_only:
                connection.execute(BEGIN_WRITING)
            if self._schema:
                self._enter_schema()
            yield
            # COMMIT of a failed transaction rolls back and reports success.
            if connection.closed:
                raise Unavailable(f"lost the connection to {self.label}")
            if connection.info.transaction_status != TransactionStatus.INTRANS:
                raise TransactionEnded("a statement failed inside the transaction, so it was rolled back")
        if not read_only:
            self._watch.note_commit()

    def _abandon_connection(self) -> None:
        self._may_have_left_locks = self._parameters["application_name"] != ANY_CLIENT
        self.close()

    def outage(self, error: BaseException) -> Unavailable | None:
        if not isinstance(error, psycopg.Error):
            return None
        cause, state = str(error).partition("\n")[0], error.sqlstate or ""
        if isinstance(busy := by_state(state, error, self.label), Busy):
            return busy
        # The driver's own complaint about a statement says nothing of the server.
        if not state and not isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
            return None
        if self._connection is None or self._connection.closed or state.startswith(_OUTAGES):
            if self._connection is not None and self._connection.has_stalled:
                cause = "the connection had stalled"
            self._abandon_connection()  # After a failover, a new connection finds the new primary.
            return Unavailable(f"cannot use {self.label}: {cause}")
        return None

    def _render(self, sql: str) -> str:
        return super()._render(sql).replace("?", "%s")

    def can_store(self, text: str) -> bool:
        if text.isascii():
            return True
        name = self._server_encoding().replace("WIN", "cp")
        try:
            text.encode("utf-8" if name == "SQL_ASCII" else name)
        except (UnicodeEncodeError, LookupError):
            return False
        return True

    def _server_encoding(self) -> str:
        return self.connection.info.parameter_status("server_encoding") or ""

    def has_table(self, name: str) -> bool:
        # Not to_regclass: its cache can miss a table that was made while we waited for the lock.
        query = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.rows(query, (name,)))

    def may_alter(self, table: str) -> bool:
        query = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass(?)"
        return bool(self.rows(query, (table,))[0][0])

    def copy_grants(self, table: str, to: str) -> None:
        for (statement,) in self.connection.execute(_GRANTS, (to, table)).fetchall():
            self.connection.execute(statement)

    def home(self) -> Mapping[str, str]:
        found: dict[str, str] = {}
        for fact, query in _HOME.items():
            with self._unless_withheld():
                found.update((fact, str(value)) for (value,) in self.rows(query))
        return found

    @contextmanager
    def _unless_withheld(self) -> Iterator[None]:
        """Hosted servers withhold some functions, and a standby has no timeline of its own."""
        with suppress(psycopg.ProgrammingError, psycopg.NotSupportedError), self.connection.transaction():
            yield

    def check_creatable(self) -> None:
        [(allowed, user)] = self.rows("SELECT has_schema_privilege(current_schema(), 'CREATE'), current_user")
        if not allowed:
            raise ConfigError(
                f"user {user} may not create the metastore's tables in {self.label}. Grant it CREATE on "
                "the first schema of its search_path, or run once as a user who has that."
            )

    def lock_definitions(self) -> None:
        self.rows("SELECT pg_advisory_xact_lock(?)", (_DEFINITIONS_LOCK,))

    @contextmanager
    def lend(self) -> Iterator[psycopg.Connection[Any]]:
        connection = self.connection
        connection.execute(OPEN_GUARD)
        try:
            yield connection
            connection.execute("CLOSE headrace_guard")
        except psycopg.Error as error:
            if misuse := self.misuse(error):
                raise misuse from error
            raise
        finally:
            connection.row_factory = tuple_row

    def misuse(self, error: BaseException) -> TransactionEnded | None:
        if not isinstance(error, psycopg.Error):
            return None
        if error.sqlstate == "25P02":
            return TransactionEnded(
                "the handler went on after a PostgreSQL error, which had aborted its transaction. "
                "Let the error out, or put the statement in a savepoint."
            )
        if any(sign in str(error) for sign in GUARD_SIGNS):
            return TransactionEnded(
                "the handler tried to end its transaction. Remove its commit or rollback: "
                "returning commits, and raising rolls back."
            )
        return None

    def terminate_others(self, prefix: str, spare: Collection[str]) -> list[str]:
        # Only our own role's sessions show an xact_start, and those we may end.
        query = """
            SELECT application_name, pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()
                AND starts_with(application_name, ?) AND application_name <> ALL(?)
                AND xact_start < clock_timestamp() - make_interval(secs => ?)"""
        return [name for name, ended in self.rows(query, (prefix, list(spare), LOCK_TIMEOUT_S)) if ended]

    def interrupt(self) -> None:
        if (connection := self._connection) is not None:
            connection.hang_up()


def by_state(state: str, error: BaseException, label: str) -> Unavailable | None:
    """An error with this SQLSTATE as an `Unavailable`, if a retry can help."""
    cause = str(error).partition("\n")[0]
    if state in _BUSY:
        return Busy(f"{label} is busy: {cause}")
    if state == "57014":
        return Overtime(f"{label} gave up: {cause}. Raise its statement_timeout, or lower batch_size")
    return Unavailable(f"cannot use {label}: {cause}") if state.startswith(_OUTAGES) else None


def _parse(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, password and all, so none of them is passed on."""
    rest = url.partition("://")[2]
    authority, _, tail = rest.partition("/")
    if authority.count("@") > 1 or "@" in tail.partition("?")[0]:
        raise ConfigError("the PostgreSQL URL is ambiguous: in a password, write @ as %40 and / as %2F")
    known = {option.keyword.decode() for option in Conninfo.get_defaults()} | {"ssl", "schema"}
    # libpq takes a ? before the @ for part of the password.
    login, at, rest = rest.partition("@") if "@" in authority else ("", "", rest)
    place, _, query = rest.partition("?")
    pairs = {pair.partition("=")[0]: pair for pair in query.split("&") if pair}
    if unknown := [key for key in pairs if key not in known]:
        raise UnknownOption(unknown[0], tuple(known))
    schema = unquote(pairs.pop("schema", "").partition("=")[2])  # Ours: a pooler takes no search_path.
    try:
        given = conninfo_to_dict(f"postgresql://{login}{at}{place}?{'&'.join(pairs.values())}")
        return {**given, "schema": schema}
    except psycopg.Error:
        raise ConfigError(
            "cannot read the PostgreSQL URL. Write postgresql://user:password@host:5432/database, "
            "with special characters percent-encoded."
        ) from None
