"""`headrace checkpoint rename`, `move`, `adopt` and `unsubscribe`."""

import argparse
from contextlib import closing
from typing import Any

from headrace.admin.delete import require_no_runner
from headrace.cli.config.options import METASTORE, SINK
from headrace.cli.config.settings import Settings
from headrace.cli.output import emit
from headrace.contracts import Option, Sink, StagedSink, Url
from headrace.ingest.plan import configure_sink
from headrace.ingest.plugins import sink_class
from headrace_checkpoint import ConfigError, Metastore
from headrace_checkpoint.metastore import transfers

from .confirming import confirm, opened
from .selection import select_one

_NEW_NAME = Option("to", "", Option.text)


async def rename(arguments: argparse.Namespace) -> None:
    new = _NEW_NAME.read(arguments.to)
    async with opened(select_one(arguments), None) as (name, thread):
        metastore, fields = thread.metastore, {"ingest": name, "to": new}
        await require_no_runner(thread, name)
        await confirm(arguments, "Rename it?", fields, [f"{name}: goes on from where it is, as {new}"])
        await require_no_runner(thread, name)
        await thread.call(transfers.rename, metastore, name, new)
        _done(arguments, fields, f"{name}: renamed to {new}")


async def move(arguments: argparse.Namespace) -> None:
    settings = select_one(arguments)
    async with opened(settings, None) as (name, thread):
        metastore = thread.metastore
        label = (await thread.call(metastore.identity, name) or {}).get("destination", "")
        to, url = _folder(settings, arguments.to)
        if to is None or label.startswith(("table ", "a handler")):
            raise ConfigError(
                "only a staged sink's checkpoint moves by itself; name the folder with --sink. That of a "
                "table or a handler moves with its rows, so dump and restore the whole database."
            )
        with closing(Metastore(url)) as target:
            fields = {"ingest": name, "to": target.database.label}
            await require_no_runner(thread, name)
            lines = [f"{name}: its checkpoint and dead letters move to {target.database.label}"]
            await confirm(arguments, "Move them?", fields, lines)
            await require_no_runner(thread, name)
            await thread.call(to.create)
            await thread.call(target.install)
            await thread.call(transfers.move, metastore, target, name, label=label, new_label=to.label)
        _done(arguments, fields, f"{name}: moved")


async def adopt(arguments: argparse.Namespace) -> None:
    async with opened(select_one(arguments), None) as (name, thread):
        homes, fields = thread.metastore.homes, {"ingest": name}
        if arguments.destination:
            line = f"{name}: goes on into its destination as that is now; what is missing there stays missing"
            await confirm(arguments, "Adopt it?", fields, [line])
            await thread.call(homes.adopt_destination, name)
        elif await thread.call(homes.changes, name):
            line = f"{name}: takes the place of the original, which must never run again"
            await confirm(arguments, "Adopt it?", fields, [line])
            await thread.call(homes.adopt, name, leaving=None)
        _done(arguments, fields, f"{name}: adopted")


async def unsubscribe(arguments: argparse.Namespace) -> None:
    settings = select_one(arguments)
    source, old = settings.source(), arguments.left
    async with opened(settings, source) as (name, thread):
        left = [
            each.get("left") for each in await thread.call(thread.metastore.history.details, "adopt", name)
        ]
        if old not in left:
            known = ", ".join(filter(None, left)) or "none"
            raise ConfigError(
                f"{old!r} is no subscription that {name!r} has left behind. Those are: {known}."
            )
        fields = {"ingest": name, "subscription": old}
        line = f"{old} is removed. An original that still uses it may lose what it has not read."
        await confirm(arguments, "Remove it?", fields, [line])
        await source.unsubscribe(old)
        _done(arguments, fields, f"{old}: removed")


def _folder(settings: Settings, to: str) -> tuple[Sink | None, str]:
    """The sink as it will be. `to` may be the folder itself, for the metastore inside it."""
    candidates = (settings.read(SINK), settings.read(METASTORE), to)
    if (sink := next((url for url in candidates if url and _is_folder(url)), None)) is None:
        return None, ""
    return configure_sink(sink, {}, None if _is_folder(to) else to)


def _is_folder(url: str) -> bool:
    return issubclass(sink_class(Url.parse(url).scheme), StagedSink)


def _done(arguments: argparse.Namespace, fields: dict[str, Any], line: str) -> None:
    emit({**fields, "done": True}, [line], as_json=arguments.json)
