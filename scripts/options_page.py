"""Print docs/options.md from the options' declarations."""

from collections.abc import Iterable

from headrace import Option
from headrace.cli.run import OPTION_GROUPS
from headrace.pipeline.connectors import source_class

INTRODUCTION = """\
# Options

An option `batch_size` is the flag `--batch-size`, the variable `HEADRACE_BATCH_SIZE`, and the keyword
`batch_size=` of `Ingest` and `consume`. A flag wins over the variable. Those of the sink and the connector
can also go in the URL's query, which wins over both; a connector's have no flag. The library reads no
variable but `HEADRACE_DRAIN_TIMEOUT`.

Sizes are written as `5MiB` or `500 kB`, and durations as `250ms`, `30s` or `1m30s`. Bare numbers are bytes
and seconds.
"""


def default_of(option: Option) -> str:
    return "" if option.default is None or option.default is False else f"`{option.default}`"


def table(title: str, options: Iterable[Option]) -> str:
    rows = [f"| `{option.name}` | {default_of(option)} | {option.help} |" for option in options]
    return "\n".join([f"## {title}", "", "| option | default | |", "|---|---|---|", *rows, ""])


def page() -> str:
    groups = {title.capitalize(): options for title, options in OPTION_GROUPS.items()}
    for title in ("Kafka", "Pulsar", "NATS"):
        groups[title] = source_class(title.lower()).all_options()
    return "\n".join([INTRODUCTION, *(table(title, options) for title, options in groups.items())])


if __name__ == "__main__":
    print(page(), end="")
