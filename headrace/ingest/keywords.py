"""The options as keywords, so that a type checker catches a misspelt one.

Those of other packages' plugins are unknown here, and go in `source_options` and `sink_options`.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

from headrace.contracts import Retry


class Engine(Protocol):
    """SQLAlchemy's, sync or async."""

    def connect(self) -> Any: ...

    def dispose(self) -> Any: ...


MetastoreGiven: TypeAlias = str | Engine
Duration: TypeAlias = float | str | timedelta
Size: TypeAlias = int | str
File: TypeAlias = str | Path
Table: TypeAlias = Mapping[str, Any] | str
Names: TypeAlias = Sequence[str] | str


class Options(TypedDict, total=False):
    model: Any
    where: str | None
    select: Table | Names | None
    drop: Names | None
    flatten: int | bool | str | None
    nested: Literal["json", "struct"] | None
    max_new_columns: int | str | None
    on_error: Literal["stop", "dead_letter"] | None
    retry: Retry | Table | None
    emit: str | Mapping[str, str] | None
    on_loss: Literal["stop", "skip"] | None
    start: str | date | timedelta | None
    end: str | date | timedelta | None
    scaling_policy: Any
    lag_weight: float | str | None
    idle_weight: float | str | None
    max_delay: Duration | None
    pipeline_capacity: float | str | None
    tls_verify: bool | str | None
    token_callback: Callable[[], Any] | str | None
    table: str | None
    key: Names | None
    key_from: Literal["key", "value"] | None
    key_format: Literal["text", "json", "avro", "protobuf"] | None
    key_schema_file: File | None
    key_message_type: str | None
    on_conflict: Literal["update", "ignore"] | None
    missing_fields: Literal["clear", "keep"] | None
    keep_deleted_keys: Duration | None
    new_fields: str | None
    cdc: Literal["replica", "history"] | None
    unavailable_value_placeholder: str | None
    message_type: str | None
    schema_registry: str | None
    group: str | None
    subscription: str | None
    durable: str | None
    consumer_name: str | None
    username: str | None
    password: str | None
    token: str | None
    sasl_mechanism: str | None
    tls_key_password: str | None
    admin_url: str | None
    oauth2_issuer: str | None
    oauth2_client_id: str | None
    oauth2_client_secret: str | None
    oauth2_audience: str | None
    oauth2_scope: str | None
    nkey_seed: str | None
    domain: str | None
    api_prefix: str | None
    batch_interval: Duration | None
    drain_timeout: Duration | None
    silence_timeout: Duration | None
    scale_window: Duration | None
    scale_down_delay: Duration | None
    pipeline_lifetime: Duration | None
    commit_interval: Duration | None
    session_timeout: Duration | None
    request_timeout: Duration | None
    ack_wait: Duration | None
    retention: Duration | None
    keep_versions: int | None
    compaction: bool | None
    handler_timeout: Duration | None
    batch_size: Size | None
    max_record_bytes: Size | None
    file_size: Size | None
    prefetch_size: Size | None
    max_topics: int | None
    max_rejects: int | None
    max_tables: int | None
    routes: Mapping[str, Mapping[str, Any]] | Names | None
    max_stops: int | None
    max_depth: int | None
    max_columns: int | None
    prefetch: int | None
    max_failures: int | None
    max_batch_records: int | None
    max_outbox: int | None
    allow_repeat: bool | None
    allow_cleartext: bool | None
    scale_down_at_rollover: bool | None
    tls: bool | None
    delete_skipped: bool | None
    schema_file: File | None
    tls_ca: File | None
    tls_cert: File | None
    tls_key: File | None
    credentials_file: File | None
    source_options: Table | None
    sink_options: Table | None
    columns: Table | None
    sasl_extensions: Table | None
    client_options: Table | None
    metadata_columns: Names | None
    partition_by: Names | None
    trusted_hosts: Names | None
    subject: Names | None


class ConsumeOptions(Options, total=False):
    """With those that `Ingest` names itself."""

    pipelines: int | tuple[int, int] | str
    format: str
    transform: Callable[..., Any] | str | None
    until_caught_up: bool
