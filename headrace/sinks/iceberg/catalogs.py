"""Finds a catalog as pyiceberg configures them, and says which of its errors a retry can help."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.utils.config import Config

from headrace_checkpoint import ConfigError, HeadraceError, ThirdPartyUnavailable

_REFUSALS = (
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.OAuthError,
    exceptions.BadRequestError,
    exceptions.NoSuchPropertyException,
    exceptions.NotInstalledError,
    PermissionError,
    ImportError,
    ValueError,
)
_OUTAGES = (
    OSError,
    exceptions.RESTError,
    exceptions.CommitFailedException,
    exceptions.CommitStateUnknownException,
)
_DENIED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES|NO_SUCH_BUCKET|authentication failed")
_SECRET_SETTING = re.compile(r"secret|token|password|credential|key|authorization", re.IGNORECASE)


def settings_of(name: str) -> dict[str, Any]:
    if not (settings := Config().get_catalog_config(name)):
        raise ConfigError(
            f"there is no Iceberg catalog {name!r}. Describe it in ~/.pyiceberg.yaml, or set "
            f"PYICEBERG_CATALOG__{name.upper()}__URI and its like."
        )
    return dict(settings)


def is_local(name: str) -> bool:
    settings = settings_of(name)
    uri, warehouse = str(settings.get("uri")), str(settings.get("warehouse", "://"))
    is_path = "://" not in warehouse and not uri.startswith("http")  # To a REST catalog it can be a name.
    return uri.startswith("sqlite") or warehouse.startswith(("file:", "/")) or is_path


def open_catalog(name: str, settings: dict[str, Any]) -> Catalog:
    """The tables of a process share it, and so its connections."""
    return _open(name, json.dumps(settings, sort_keys=True))


@lru_cache(maxsize=16)
def _open(name: str, settings: str) -> Catalog:
    return load_catalog(name, **json.loads(settings))


@contextmanager
def catalog_errors(name: str, settings: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except HeadraceError:
        raise
    except Exception as error:
        # SQLAlchemy and the clouds' clients are optional, so their errors are known by where they come from.
        is_clients = type(error).__module__.startswith(("sqlalchemy", "botocore", "thrift", "google"))
        if not (is_clients or isinstance(error, (*_REFUSALS, *_OUTAGES))):
            raise
        cause = _without_secrets(str(error).partition("\n")[0], settings)
        text = f"cannot use the Iceberg catalog {name!r}: {cause or type(error).__name__}"
        is_wrong = type(error).__name__ in ("ArgumentError", "NoSuchModuleError", "ProgrammingError")
        is_refusal = isinstance(error, _REFUSALS) and not isinstance(error, json.JSONDecodeError)
        if is_wrong or is_refusal or _DENIED.search(cause):
            raise ConfigError(f"{text}. Check its settings and permissions; nothing is lost.") from None
        raise ThirdPartyUnavailable("the catalog", text) from None


def _without_secrets(text: str, settings: dict[str, Any]) -> str:
    for key, value in settings.items():
        if isinstance(value, dict):
            text = _without_secrets(text, value)
        elif _SECRET_SETTING.search(key) and value:
            text = text.replace(str(value), "***")
    # An S3 server's own text follows the name of the operation, and can quote a key.
    return re.sub(r"(?<=://)[^/@\s]*@|(?<= operation):.*", "", text)[:500]
