"""Turns a decoded value into an instance of a Pydantic model, a dataclass or a msgspec struct."""

import dataclasses
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec

from headrace.contracts import Reject
from headrace.contracts.options import function
from headrace.contracts.retry import describe

_MOST_ERRORS = 5


def read_model(value: object) -> Any:
    model = function(value) if isinstance(value, str) else value
    for part in _parts(model):
        is_class = isinstance(part, type)
        is_plain = is_class and (dataclasses.is_dataclass(part) or issubclass(part, msgspec.Struct))
        if not (is_plain or _is_pydantic(part)):
            raise ValueError("a Pydantic model, a dataclass or a msgspec struct, or its name as module:Class")
    try:
        validator(model)
    except (TypeError, NameError) as error:
        raise ValueError(f"a model whose fields can be validated, but: {describe(error)}") from None
    return model


def validator(model: Any) -> Callable[[Any], Any]:
    """A function that returns the instance, or raises `Reject` with the field's error."""
    convert = _with_pydantic(model) if _needs_pydantic(model, set()) else _with_msgspec(model)
    name = " | ".join(part.__name__ for part in _parts(model))
    takes_none = NoneType in get_args(model)

    def validate(value: Any) -> Any:
        if value is None and not takes_none:
            raise Reject(f"it has no value. To get tombstones in the handler, set model={name} | None")
        try:
            return convert(value)
        except Reject as reject:
            raise Reject(f"it is not a valid {name}: {reject}") from None

    return validate


def _with_msgspec(model: Any) -> Callable[[Any], Any]:
    msgspec.inspect.type_info(model)  # Raises now for a type that it cannot make.

    def convert(value: Any) -> Any:
        try:
            return msgspec.convert(value, model)
        except msgspec.ValidationError as error:
            raise Reject(error) from None

    return convert


def _with_pydantic(model: Any) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter, ValidationError

    validate = TypeAdapter(model).validate_python

    def convert(value: Any) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            found = error.errors(include_input=False)[:_MOST_ERRORS]
            fields = (f"{'.'.join(map(str, each['loc'])) or 'the value'}: {each['msg']}" for each in found)
            raise Reject("; ".join(fields)) from None

    return convert


def _parts(model: Any) -> list[Any]:
    is_union = get_origin(model) in (Union, UnionType)
    return [part for part in get_args(model) if part is not NoneType] if is_union else [model]


def _is_pydantic(part: object) -> bool:
    return isinstance(part, type) and hasattr(part, "__pydantic_validator__")


def _needs_pydantic(hint: Any, seen: set[type]) -> bool:
    """Also for a dataclass that has a Pydantic model somewhere in it."""
    if _is_pydantic(hint):
        return True
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint not in seen:
        seen.add(hint)
        return any(_needs_pydantic(field, seen) for field in get_type_hints(hint).values())
    return any(_needs_pydantic(argument, seen) for argument in get_args(hint))
