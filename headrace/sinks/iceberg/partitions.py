"""An Iceberg partition spec, as functions on Arrow columns."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import transforms, types
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema

from headrace.sinks.lake.layout import Partition, can_partition_by

from .schemas import Unsupported, arrow_type

TIME_TRANSFORMS: Mapping[str, transforms.Transform[Any, Any]] = {
    "month": transforms.MonthTransform(),
    "date": transforms.DayTransform(),
    "hour": transforms.HourTransform(),
}


def partitions_of(spec: PartitionSpec, schema: Schema) -> tuple[Partition, ...]:
    columns, found = {field.field_id: field for field in schema.fields}, []
    for field in spec.fields:
        transform, source = field.transform, columns.get(field.source_id)
        if source is None or isinstance(transform, transforms.UnknownTransform):
            raise Unsupported(f"has the partition {field.name!r}, by a nested field or an unknown transform")
        to = arrow_type(transform.result_type(source.field_type), source.name, {})
        if not can_partition_by(to):
            raise Unsupported(f"has the partition {field.name!r}, of type {source.field_type}")
        if isinstance(transform, transforms.IdentityTransform):
            found.append(Partition(field.name, source.name, to))
        else:
            unit = str(transform).replace("day", "date")
            found.append(
                Partition(field.name, source.name, to, unit, _function(transform, source.field_type, to))
            )
    return tuple(found)


def _function(
    transform: transforms.Transform[Any, Any], source: types.IcebergType, to: pa.DataType
) -> Callable[[pa.Array], pa.Array]:
    unit = str(transform) if isinstance(transform, transforms.TimeTransform) else None
    return partial(_apply, transform.transform(source), to, unit)


def _apply(function: Callable[[Any], Any], to: pa.DataType, unit: str | None, values: pa.Array) -> pa.Array:
    """The function is called once for each distinct value. Times are first floored to their unit."""
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if unit and pa.types.is_timestamp(values.type):
        values = pc.floor_temporal(values.cast(pa.timestamp("us")), unit=unit)
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if pa.types.is_date(values.type) else pa.int64())
    encoded = values.dictionary_encode()
    return pa.array(list(map(function, encoded.dictionary.to_pylist())), to).take(encoded.indices)
