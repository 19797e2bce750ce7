"""Avro behind a registry's header, by hand on fastavro. It skips the slower wrappers of confluent-kafka."""

import io
import json
import urllib.request
from functools import cache
from typing import Any

import fastavro


class Reader:
    def __init__(self, registry: str) -> None:
        @cache
        def schema_of(prefix: bytes) -> Any:
            with urllib.request.urlopen(f"{registry}/schemas/ids/{int.from_bytes(prefix)}") as answer:
                return fastavro.parse_schema(json.loads(json.load(answer)["schema"]))

        self._schema_of = schema_of

    def __call__(self, payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        return fastavro.schemaless_reader(stream, self._schema_of(stream.read(5)))
