"""The command that ends the cause of a dead letter whose value needs a wider column."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import quote

from headrace.contracts.columns import Column, Kind, Type
from headrace.formats.conversions import SOURCES, TRUNCATABLE
from headrace.formats.fitting import DoesNotFit, fits

from .declarations import Declaration, declarations, spell, spell_declarations
from .options import SchemaOptions
from .widening import Widening, changed_to, widens_to


def spell_route(route: str, options: Mapping[str, str]) -> str:
    """One route's options, as the option `routes` takes them."""
    pairs = "&".join(f"{name}={quote(text, safe=' ,:=/()<>')}" for name, text in options.items())
    return f"{quote(route, safe='/*=')}?{pairs}"


def with_command(cause: str, options: SchemaOptions, wider: Mapping[str, Declaration], *more: str) -> str:
    # The flag replaces the whole option, so it repeats what is declared already.
    columns = spell_declarations({**options.declarations, **wider})
    if options.route is not None:
        flags = {"columns": columns} | dict(zip(more[::2], more[1::2], strict=True))
        given = {flag.removeprefix("--").replace("-", "_"): text for flag, text in flags.items() if text}
        for_route = shlex.quote(f"--routes={spell_route(options.route, given)}")
        return f"{cause}. To store it, run: {options.replay_command} {for_route}"
    words = [f"--columns={columns}"] if columns.startswith("-") else ["--columns", columns] * bool(columns)
    return f"{cause}. To store it, run: {options.replay_command} {shlex.join([*words, *more])}"


def wider_declaration(
    options: SchemaOptions, column: Column, value: object, known: Type | None
) -> Declaration | None:
    """What to declare so that the column holds the value, if anything would."""
    declared, conversion = options.declarations.get(column.field, (column.type, None))
    if conversion:
        if conversion.zone or conversion.truncated:
            return None
        try:
            value = conversion.convert(declared, value)
        except DoesNotFit:
            return None
    for to in _candidates(options, column, value, known):
        if conversion and (to.kind is Kind.JSON or conversion.source not in SOURCES.get(to.kind, ())):
            continue
        if written := _as_written(to):
            stored = changed_to(column.type, options.capabilities.storable(written))
            is_wider = widens_to(column.type, stored) and not widens_to(stored, column.type)
            # Parquet refuses to be told of a decimal that it could only keep as text.
            if is_wider and not (stored.as_text and stored.kind is Kind.DECIMAL) and fits(stored, value):
                return Declaration(written, conversion)
    return None


def truncating_declaration(options: SchemaOptions, column: Column, value: object) -> Declaration | None:
    """For a field that is converted: the same conversion with its fraction cut, if that is all it needs."""
    declared, conversion = options.declarations.get(column.field, (column.type, None))
    if conversion is None or declared.kind not in TRUNCATABLE:
        return None
    try:
        (truncating := replace(conversion, truncated=True)).fitter(declared, column.type)(value)
    except DoesNotFit:
        return None
    return Declaration(declared, truncating)


def _candidates(options: SchemaOptions, column: Column, value: object, known: Type | None) -> Iterator[Type]:
    if column.field in options.scalars:
        if options.scalars[column.field](value):
            yield Type(kind=Kind.TEXT)
        return
    if column.type.kind is not Kind.UNKNOWN:
        # A column of integers stops being inferred once it takes one that no float holds.
        is_safe = column.inferred and column.type.kind is Kind.INTEGER
        yield Widening(options.capabilities, on_request=not is_safe).wider(column.type, [value], known)
    elif not isinstance(value, str):
        yield Type(kind=Kind.DECIMAL)
    yield Type(kind=Kind.JSON)


def _as_written(to: Type) -> Type | None:
    """The type as `columns` would read it back, if it can be written there."""
    try:
        return declarations({"field": "float" if to.kind is Kind.NUMBER else spell(to)})["field"].type
    except ValueError:
        return None
