"""The command that gets an ingest going again after its source has changed under it."""

import re
import shlex
from pathlib import Path
from urllib.parse import quote

from headrace.contracts import SourceChanged, Url
from headrace.pipeline import Plan

_SECRET = re.compile("password|secret|scram_")  # Among libpq's keywords.


def with_remedy(error: SourceChanged, plan: Plan, config: Path | None = None) -> SourceChanged:
    """The same error, ending in the command that resolves it."""
    words = ["headrace", "checkpoint", "reset"]
    if config is None:
        words += [_metastore(plan), *_flag("--name", plan.name), "--source", _source(plan)]
    else:
        words += ["--config", str(config), *_flag("--name", plan.name)]
    if error.partition is not None:
        words += _flag("--partition", error.partition)
    elif error.topic is not None:
        words += _flag("--topic", error.topic)
    is_word = error.resume.isalpha()
    where = f"from the {error.resume} record there is" if is_word else f"after {error.resume}"
    how = (
        "this, then reload or start again"
        if config
        else "this (with any credentials added), then start again"
    )
    error.args = (
        f"{error} To accept that and go on {where}, "
        f"run {how}:\n  {shlex.join([*words, '--to', error.resume])}",
    )
    return error


def _flag(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _metastore(plan: Plan) -> str:
    url = Url.parse(plan.destination.metastore_url)
    return _spell(url, {key: value for key, value in url.query.items() if not _SECRET.search(key)}, user=True)


def _source(plan: Plan) -> str:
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
    return f"{url.scheme}://{who}{url.authority}/{quote(url.path, safe='/,')}{'?' * bool(pairs)}{pairs}"
