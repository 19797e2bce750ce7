"""What a handler gets: a list of records, and the means to reject one or to emit another."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from headrace_checkpoint import ConfigError
from headrace_checkpoint.metastore.emitted import Emitted

from .options import suggest
from .records import Record, V


class Batch(list[Record[V]]):
    """Records in order. What is rejected or emitted counts only if the handler's transaction commits."""

    def __init__(self, records: Iterable[Record[V]] = (), *, targets: Collection[str] = ()) -> None:
        super().__init__(records)
        self._ids = {record.id for record in super().__iter__()}
        self._targets = targets
        self.rejected: dict[str, str] = {}  # Causes, by the records' ids.
        self.emitted: list[Emitted] = []
        # The record that a loop over the batch has stopped at. After an error it is the first to be tried.
        self.current: Record[V] | None = None

    def __iter__(self) -> Iterator[Record[V]]:
        for self.current in super().__iter__():
            yield self.current
        self.current = None

    def reject(self, record: Record[V], cause: object) -> None:
        """Make it a dead letter. This undoes nothing, so call it before writing anything for the record."""
        if getattr(record, "id", None) not in self._ids:
            raise ConfigError("batch.reject takes a record of this batch. Pass the record, not its value.")
        self.rejected.setdefault(record.id, str(cause) or "the handler rejected it")

    def emit(
        self,
        value: object,
        *,
        key: str | bytes | None = None,
        headers: Mapping[str, str | bytes] | None = None,
        to: str | None = None,
    ) -> None:
        """Send a record to a topic of the option `emit`, once the transaction has committed.

        Bytes are sent as they are, None as a null payload, and anything else as JSON.
        """
        pairs = tuple((name, _to_bytes(text)) for name, text in (headers or {}).items())
        if not all(isinstance(name, str) for name, _ in pairs):
            raise TypeError("a header's name must be text")
        payload = value if value is None or isinstance(value, bytes) else _json_encoder()(value)
        self.emitted.append(
            Emitted(self._target(to), payload, None if key is None else _to_bytes(key), pairs)
        )

    def _target(self, to: str | None) -> str:
        if not self._targets:
            raise ConfigError("the handler called batch.emit, and the ingest has no topic for it. Set emit.")
        if to is None and len(self._targets) == 1:
            return next(iter(self._targets))
        if to is None or to not in self._targets:
            raise ConfigError(f"batch.emit needs to=, a name in emit. {suggest(to or '', self._targets)}")
        return to


def _to_bytes(text: object) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"a key or a header's value must be text or bytes, not {type(text).__name__}")
    return text.encode() if isinstance(text, str) else text


@cache
def _json_encoder() -> Callable[[object], bytes]:
    import msgspec  # Here, so that `headrace --help` does not wait for it.

    def dump_model(value: Any) -> object:
        if not hasattr(value, "model_dump_json"):
            raise TypeError(f"a {type(value).__name__} cannot be written as JSON; emit bytes instead")
        return msgspec.Raw(value.model_dump_json(by_alias=True))

    return partial(msgspec.json.encode, enc_hook=dump_model)
