"""Payloads in Confluent's wire format: a zero byte, the id of the writer's schema, and then the value."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import monotonic
from typing import Any, Generic, TypeVar

from headrace.contracts import Reject
from headrace.contracts.columns import Type
from headrace.formats.base import Format
from headrace.formats.codec import BadSchema, Codec
from headrace.formats.errors import Malformed

from .client import Document, Registry, Unregistered

K = TypeVar("K", bound=Hashable)

HEADER_BYTES = 5
MOST_SCHEMAS = 256
# Long enough to spare the registry a request for each record of a batch. The id may be given out any time.
_UNREGISTERED_FOR_S = 1.0


class CodecCache(Generic[K]):
    """The schemas that were used last. One that is bad stays bad, so that is remembered too."""

    def __init__(self, load: Callable[[K], Codec]) -> None:
        self._load = load
        self._codecs: OrderedDict[K, Codec | str] = OrderedDict()

    def get(self, key: K) -> Codec:
        if key not in self._codecs:
            try:
                self._codecs[key] = self._load(key)
            except BadSchema as error:
                self._codecs[key] = str(error)
            if len(self._codecs) > MOST_SCHEMAS:
                self._codecs.popitem(last=False)
        self._codecs.move_to_end(key)
        if isinstance(codec := self._codecs[key], str):
            raise BadSchema(codec)
        return codec

    def field_types(self) -> Mapping[str, Type]:
        codecs = (codec for codec in self._codecs.values() if isinstance(codec, Codec))
        return {field: to for codec in codecs for field, to in codec.field_types.items()}


class Framed(Format):
    """`build` gets a schema's documents, with those that it refers to unless `references` is false."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        schema_type: str,
        build: Callable[[Sequence[Document]], Codec],
        *,
        references: bool = True,
    ) -> None:
        super().__init__(settings)
        self._registry = registry = Registry(
            settings["schema_registry"], allow_cleartext=bool(settings.get("allow_cleartext"))
        )
        self._codecs: CodecCache[int] = CodecCache(
            lambda schema_id: build(registry.fetch(schema_id, schema_type, references=references))
        )
        # Apart from the codecs, so that junk cannot push those out.
        self._unregistered: dict[int, tuple[float, str]] = {}

    def parse(self, payload: bytes) -> list[Any]:
        try:
            return [self.codec(payload).read(payload, HEADER_BYTES)]
        except Malformed as flaw:
            raise flaw.reject() from None

    def check(self) -> None:
        self._registry.check()

    def field_types(self) -> Mapping[str, Type]:
        return self._codecs.field_types()

    def codec(self, payload: bytes) -> Codec:
        if len(payload) < HEADER_BYTES or payload[0]:
            raise Reject("the payload does not start with a registry's header: a zero byte and a schema id")
        schema_id = int.from_bytes(payload[1:HEADER_BYTES], signed=True)
        if schema_id < 0:
            raise Reject(f"the payload's schema id is {schema_id}, which no registry gives out")
        if (known := self._unregistered.get(schema_id)) and monotonic() < known[0]:
            raise Reject(known[1])
        try:
            return self._codecs.get(schema_id)
        except BadSchema as error:
            raise Reject(f"schema {schema_id} of the registry is {error}") from None
        except Unregistered as missing:
            cause = f"the registry does not know schema {schema_id}"
            if missing.args:
                cause = f"the registry does not know {missing}, which schema {schema_id} refers to"
            if len(self._unregistered) >= MOST_SCHEMAS:
                self._unregistered.clear()
            self._unregistered[schema_id] = monotonic() + _UNREGISTERED_FOR_S, cause
            raise Reject(cause) from None
