"""Print docs/reference/options.md from the options' declarations."""

from collections.abc import Iterable

from headrace import Option
from headrace.cli.config.options import OPTION_GROUPS
from headrace.ingest.plugins import source_class

INTRODUCTION = """\
# Options

An option `batch_size` is the flag `--batch-size`, the variable `HEADRACE_BATCH_SIZE`, the key
`batch_size` of [the config file](configuration.md), and the keyword `batch_size=` of `Ingest` and `consume`.
A flag wins over the variable, and that over the key. Those of the sink and the connector can also go in the
URL's query, which wins over all; of a connector's, only `start` and `end` have a flag. The library
reads no variable but `HEADRACE_DRAIN_TIMEOUT`. The command can read a secret
[from a file](configuration.md#secrets).

Sizes are written as `5MiB` or `500 kB`, and durations as `250ms`, `30s` or `1m30s`. Bare numbers are bytes
and seconds.
"""


def default_of(option: Option) -> str:
    return "" if option.default is None or option.default is False else f"`{option.default}`"


def help_of(option: Option) -> str:
    return option.help + (f" A secret: also `{option.name}_file`." if option.secret else "")


def table(title: str, options: Iterable[Option]) -> str:
    rows = [f"| `{option.name}` | {default_of(option)} | {help_of(option)} |" for option in options]
    return "\n".join([f"## {title}", "", "| option | default | |", "|---|---|---|", *rows, ""])


def page() -> str:
    groups = {title.capitalize(): options for title, options in OPTION_GROUPS.items()}
    for title in ("Kafka", "Pulsar", "NATS"):
        groups[title] = source_class(title.lower()).all_options()
    return "\n".join([INTRODUCTION, *(table(title, options) for title, options in groups.items())])


if __name__ == "__main__":
    print(page(), end="")
