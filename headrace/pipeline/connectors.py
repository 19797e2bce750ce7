"""Finding the connector for a URL's scheme among the installed plugins."""

from functools import lru_cache
from importlib.metadata import entry_points

from headrace.contracts import Source
from headrace.contracts.options import suggest
from headrace_checkpoint import ConfigError

_GROUP = "headrace.connectors"


def installed_schemes() -> list[str]:
    return sorted(entry_points(group=_GROUP).names)


@lru_cache(maxsize=32)
def source_class(scheme: str) -> type[Source]:
    installed = entry_points(group=_GROUP)
    if scheme not in installed.names:
        raise ConfigError(f"no connector reads {scheme}:// URLs. {suggest(scheme, installed.names)}")
    plugin = installed[scheme]
    try:
        found: type[Source] = plugin.load()
    except ImportError as error:
        # By convention, the extra that installs a connector's client is named after its scheme.
        package = plugin.dist.name if plugin.dist else "headrace"
        schemes = [other.name for other in installed if other.value == plugin.value]
        extra = next((name for name in schemes if name in plugin.module), scheme)
        raise ConfigError(
            f"{scheme}:// needs {error.name or 'its client'}: pip install '{package}[{extra}]'"
        ) from error
    return found
