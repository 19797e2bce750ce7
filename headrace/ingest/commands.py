"""An ingest's settings as the words of a command that a person can run. No secret is among them."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from headrace.contracts import Sink, Source, Url
from headrace.formats import FORMAT_OPTIONS
from headrace.formats.lists import quoted
from headrace.routing.options import MAX_TABLES
from headrace.routing.sink import RoutedSink
from headrace.schema.declarations import spell_declarations
from headrace.schema.remedies import spell_route


class Described(Protocol):
    """As much of a `Plan` as a command names."""

    name: str
    url: Url
    metastore_url: str
    config: Path | None
    settings: Mapping[str, Any]
    sink: Sink

    @property
    def is_staged(self) -> bool: ...

    def source(self) -> Source: ...


_SECRET = re.compile("password|secret|scram_")  # Among libpq's keywords.
# The options that decide what a record becomes, other than `columns`.
_SPELLINGS: Mapping[str, Callable[[Any], str]] = {
    **dict.fromkeys(("format", "message_type", "max_record_bytes", "max_depth", "where", "flatten"), str),
    **dict.fromkeys(("table", "key", "new_fields", "max_columns", "max_new_columns", "nested"), str),
    **dict.fromkeys(("partition_by", "metadata_columns"), lambda items: ",".join(map(str, items))),
    "schema_file": lambda file: str(file.path),
    # One with a password is left to the environment.
    "schema_registry": lambda url: "" if url.password else url.text,
    "select": lambda selected: ",".join(f"{quoted(name)}={each}" for name, each in selected.items()),
    "drop": lambda paths: ",".join(".".join(map(quoted, path)) for path in paths),
}


def replay_command(plan: Described) -> str:
    """What replays the ingest's dead letters, but for its `columns`."""
    words = ["headrace", "dead-letters", "replay"]
    options = {option.name: (option, plan.settings) for option in FORMAT_OPTIONS}
    one = plan.sink.example if isinstance(plan.sink, RoutedSink) else plan.sink
    options |= {option.name: (option, plan.sink.settings) for option in one.all_options()}
    options.pop("table", None)
    if plan.config:  # The options follow all the same, since a flag may have overridden the file.
        words += ["--config", str(plan.config), *flag_words("--name", plan.name)]
    else:
        words += [spell_metastore(plan), *flag_words("--name", plan.name), "--source", spell_source(plan)]
        if not plan.is_staged:
            table = (
                plan.sink.destinations.table if isinstance(plan.sink, RoutedSink) else plan.sink.default_name
            )
            words += flag_words("--table", table or plan.name)
        elif url := plan.sink.url:
            left_out = {"columns", *_SPELLINGS, *(name for name, (each, _) in options.items() if each.secret)}
            query = {name: value for name, value in url.query.items() if name not in left_out}
            if isinstance(plan.sink, RoutedSink) and (table := plan.sink.destinations.table):
                query["table"] = table
            if plan.sink.local_part():
                url = replace(url, path=str(Path(url.path).expanduser().absolute()))
            words += ["--sink", _spell(url, query, user=True)]
    for name, (option, settings) in options.items():
        is_set = name in _SPELLINGS and settings[name] and settings[name] != option.read(None)
        if is_set and (text := _SPELLINGS[name](settings[name])):
            words += flag_words(f"--{name.replace('_', '-')}", text)
    if transform := plan.settings["transform"]:
        words += ["--transform", _spell_function(transform)]
    if isinstance(plan.sink, RoutedSink):
        words += _routing_words(plan, plan.sink)
    return shlex.join(words)


def _routing_words(plan: Described, sink: RoutedSink) -> list[str]:
    """With the ingest's `columns`, since a dead letter's command declares only those of its own route."""
    most = plan.settings["max_tables"]
    words = [] if most == MAX_TABLES.default else ["--max-tables", str(most)]
    words += ["--allow-repeat"] * plan.settings["allow_repeat"]
    if columns := sink.settings.get("columns"):
        words += flag_words("--columns", spell_declarations(columns))
    spellings = {**_SPELLINGS, "columns": spell_declarations, "transform": _spell_function}
    declared = {option.name: option for option in sink.destinations.settable()}
    for route, given in (plan.settings["routes"] or {}).items():
        spelled = {
            name: spellings[name](declared[name].read(value)) if name in spellings else str(value)
            for name, value in given.items()
            if name in spellings or not declared[name].secret
        }
        words += flag_words("--routes", spell_route(route, {n: text for n, text in spelled.items() if text}))
    return words


def _spell_function(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{getattr(function, '__name__', 'FUNCTION')}"


def flag_words(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def spell_metastore(plan: Described) -> str:
    url = Url.parse(plan.metastore_url)
    return _spell(url, {key: value for key, value in url.query.items() if not _SECRET.search(key)}, user=True)


def spell_source(plan: Described) -> str:
    source = plan.source()
    options = {
        option.name: ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else str(value)
        for option in source.all_options()
        if not option.secret
        and option.name != "start"
        and (value := source.settings[option.name]) != option.read(None)
        and isinstance(value, str | int | float | dict)
    }
    return _spell(plan.url, options, user=False)


def _spell(url: Url, query: dict[str, str], *, user: bool) -> str:
    who = f"{quote(url.username)}@" if user and url.username else ""
    pairs = "&".join(f"{key}={quote(value, safe='/:,*>')}" for key, value in query.items())
    return f"{url.scheme}://{who}{url.authority}/{quote(url.path, safe='/,{}[]')}{'?' * bool(pairs)}{pairs}"
