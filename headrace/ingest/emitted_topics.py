"""Keeping a pattern from matching the topics that its own ingest emits to, which would feed it for ever."""

from collections.abc import Mapping
from dataclasses import replace

from headrace.contracts import Source, Url
from headrace_checkpoint import ConfigError

from .plugins import source_class


def without_emitted(source: Source, targets: Mapping[str, Url] | None) -> Source:
    """The same object, with those topics left out of its selection."""
    for url in (targets or {}).values():
        if (selection := source.selection) is None or not isinstance(source, source_class(url.scheme)):
            continue
        for topic in filter(selection.matches, selection.parse(url.path)):
            if {*url.authority.lower().split(",")}.isdisjoint(source.url.authority.lower().split(",")):
                raise ConfigError(
                    f"{source.url} matches {topic}, and the handler emits to {url}. If that is the same "
                    "cluster, give both the same address, and the topic is left out. Otherwise narrow the "
                    "pattern, or name that topic in full beside it."
                )
            source.selection = replace(selection, left_out={*selection.left_out, topic})
    return source
