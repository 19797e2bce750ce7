"""`headrace run`."""

import argparse
import gc
import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import Any

from headrace.contracts import UserCodeError
from headrace.control.executors import Site
from headrace.control.foreground import serve
from headrace.control.post import Wanted
from headrace.control.roster import Roster
from headrace.pipeline import plan_of
from headrace_checkpoint import ConfigError, HeadraceError

from .console import LOG_FORMAT, LOG_LEVEL, Console
from .flags import add_flags, exit_status
from .options import OPTION_GROUPS, RUNNER_OPTIONS, Address
from .progress import follow, summary
from .settings import Config, enter_config, load

log = logging.getLogger("headrace")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        usage="headrace run SOURCE SINK [flags]\n       headrace run --config FILE [flags]",
        description="Move records from SOURCE to SINK exactly once. SIGTERM or Ctrl-C drains; a second one "
        "exits at once. SIGHUP reloads --config. Every flag can also be set as HEADRACE_<FLAG>, or in the "
        "config file. A connector's options go in SOURCE's query.",
    )
    add_arguments(parser)
    parser.set_defaults(command=_run)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="such as kafka://localhost:9092/orders")
    parser.add_argument("sink", nargs="?", metavar="SINK", help="such as 'sqlite:///shop.db?table=orders'")
    parser.add_argument("--source-file", metavar="FILE", help="A file that holds SOURCE.")
    parser.add_argument("--sink-file", metavar="FILE", help="A file that holds SINK.")
    parser.add_argument("--config", metavar="FILE", help="A TOML file of ingests. --name then picks one.")
    for title, options in OPTION_GROUPS.items():
        add_flags(parser, title, options)


def runner_settings(config: Config) -> dict[str, Any]:
    return {option.name: config.runner.read(option) for option in RUNNER_OPTIONS}


def site_of(runner: Mapping[str, Any]) -> Site:
    return Site(runner["executor"], runner["ray_address"])


def _run(arguments: argparse.Namespace) -> int:
    config = load(arguments, enter_config(arguments, unless="source"))
    console = Console(config.runner.read(LOG_LEVEL), as_json=config.runner.read(LOG_FORMAT) == "json")
    with console.installed():
        try:
            _serve(arguments, config, console)
        except HeadraceError as error:
            if not console.as_json:
                raise
            log.error("%s", error, exc_info=error.__cause__ if isinstance(error, UserCodeError) else None)
            return exit_status(error)
    return 0


def _serve(arguments: argparse.Namespace, config: Config, console: Console) -> None:
    runner = runner_settings(config)
    site = site_of(runner)
    roster = Roster(_wanted(config, site, console), executor=runner["executor"])
    try:
        serve(
            roster,
            partial(follow, roster, console),
            around=_connected(site, _endpoints(runner["metrics"], roster)),
            reload=partial(_reload, arguments, config, runner, roster, console) if config.path else None,
        )
    finally:
        for status in roster.started():
            log.info("%s", summary(status))


def _wanted(config: Config, site: Site, console: Console) -> Iterable[Wanted]:
    wanted = []
    for settings in config.ingests:
        plan = plan_of(settings.ingest(written := settings.arguments()))
        site.check(plan)
        console.quieten(settings.connector().client_loggers)
        # The settings hold the content of a schema file, which can change under the same name.
        wanted.append(Wanted(plan, (written, plan.settings), config.remedy_path))
    return wanted


def _reload(
    arguments: argparse.Namespace, first: Config, runner: Mapping[str, Any], roster: Roster, console: Console
) -> None:
    try:
        config = load(arguments, first.path)
        now, wanted = runner_settings(config), _wanted(config, site_of(runner), console)
    except HeadraceError as error:
        roster.reload_was_refused = True
        log.error("nothing was reloaded, and all goes on as before: %s", error)
        return
    log.info("reloading %s", config.path)
    for name in runner:
        if now[name] != runner[name]:
            log.warning("%s stays as it is until the next start", name)
    roster.apply(wanted)


@asynccontextmanager
async def _connected(site: Site, endpoints: AbstractAsyncContextManager[None]) -> AsyncIterator[None]:
    await site.connect()  # First: with no ingest yet, the endpoints would answer that all is ready.
    # Or every full collection would walk all that is imported, and stall the supervisors for that long.
    gc.freeze()
    async with endpoints:
        yield


def _endpoints(address: Address | None, roster: Roster) -> AbstractAsyncContextManager[None]:
    if address is None:
        return nullcontext()
    try:
        from headrace.control.endpoints import serving
    except ImportError as error:
        raise ConfigError("metrics needs prometheus-client: pip install 'headrace[metrics]'") from error
    return serving(roster, *address)
