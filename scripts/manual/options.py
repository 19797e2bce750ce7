"""The reference of options, from their declarations."""

from collections.abc import Iterable, Mapping

from headrace import Option, Tls, TopicSelection
from headrace.cli.config.options import OPTION_GROUPS
from headrace.ingest.plugins import source_class

from .markdown import plain, table

INTRODUCTION = """\
# Options

An option `batch_size` is the flag `--batch-size`, the variable `HEADRACE_BATCH_SIZE`, the key
`batch_size` of [the config file](configuration.md), and the keyword `batch_size=` of `Ingest` and `consume`.
Those of the sink and the source can also go in the URL's query.
Of a source's, only `start` and `end` have a flag.
[Configuration](configuration.md#which-value-wins) says which wins. The library reads no variable but
`HEADRACE_DRAIN_TIMEOUT`. The command can read a secret [from a file](configuration.md#secrets).

Sizes are written as `5MiB` or `500 kB`, and durations as `250ms`, `30s` or `1m30s`. Bare numbers are bytes
and seconds.
"""
SOURCES = {"Kafka": "kafka", "Pulsar": "pulsar", "NATS": "nats", "The sample source": "sample"}


def page() -> str:
    groups = {title.capitalize(): options for title, options in OPTION_GROUPS.items()}
    sources = {title: source_class(scheme).all_options() for title, scheme in SOURCES.items()}
    kafka, *others = sources.values()
    groups["Every source"] = [option for option in kafka if all(_has(each, option) for each in others)]
    groups["TLS for brokers"] = [option for option in Tls.options if not _has(_all(groups), option)]
    groups["Patterns on Kafka and Pulsar"] = [TopicSelection.option]
    described = _all(groups)
    for title, options in sources.items():
        groups[title] = [option for option in options if not _has(described, option)]
    groups["The sample source"] = source_class("sample").options
    return "\n".join([INTRODUCTION, *(_section(title, options) for title, options in groups.items())])


def _all(groups: Mapping[str, Iterable[Option]]) -> list[Option]:
    return [option for options in groups.values() for option in options]


def _has(options: Iterable[Option], wanted: Option) -> bool:
    return any((each.name, each.help) == (wanted.name, wanted.help) for each in options)


def _section(title: str, options: Iterable[Option]) -> str:
    return f"## {title}\n\n" + table(("option", "default", "meaning"), map(_row, options))


def _row(option: Option) -> tuple[str, str, str]:
    default = "" if option.default is None or option.default is False else f"`{option.default}`"
    secret = f" A secret: also `{option.name}_file`." if option.secret else ""
    return f"`{option.name}`", default, plain(option.help) + secret
