"""Finds the connector or the sink for a URL's scheme among the installed plugins."""

from functools import lru_cache
from importlib.metadata import entry_points
from typing import Any

from headrace.contracts import Emitter, Sink, Source
from headrace.contracts.options import suggest
from headrace_checkpoint import ConfigError

CONNECTORS, SINKS, EMITTERS = "headrace.connectors", "headrace.sinks", "headrace.emitters"


def installed_schemes(group: str) -> list[str]:
    return sorted(entry_points(group=group).names)


def source_class(scheme: str) -> type[Source]:
    found: type[Source] = _load(CONNECTORS, scheme, f"no connector reads {scheme}:// URLs")
    return found


def sink_class(scheme: str) -> type[Sink]:
    found: type[Sink] = _load(SINKS, scheme, f"there is no {scheme}:// sink")
    return found


def emitter_class(scheme: str) -> type[Emitter]:
    found: type[Emitter] = _load(EMITTERS, scheme, f"no connector emits to {scheme}:// URLs")
    return found


@lru_cache(maxsize=64)
def _load(group: str, scheme: str, if_missing: str) -> Any:
    installed = entry_points(group=group)
    if scheme not in installed.names:
        raise ConfigError(f"{if_missing}. {suggest(scheme, installed.names)}")
    plugin = installed[scheme]
    try:
        return plugin.load()
    except ImportError as error:
        # By convention, the extra that installs a plugin's client is named after its scheme.
        package = plugin.dist.name if plugin.dist else "headrace"
        schemes = [other.name for other in installed if other.value == plugin.value]
        extra = next((name for name in schemes if name in plugin.module), scheme)
        raise ConfigError(
            f"{scheme}:// needs {error.name or 'its client'}: pip install '{package}[{extra}]'"
        ) from error
