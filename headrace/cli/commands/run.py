"""`headrace run`."""

import argparse
import gc
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from headrace.cli.config.flags import add_flags, exit_status
from headrace.cli.config.options import OPTION_GROUPS, RUNNER_OPTIONS
from headrace.cli.config.settings import Config, enter_config, load
from headrace.cli.console import LOG_FORMAT, LOG_LEVEL, Console
from headrace.contracts import UserCodeError
from headrace.contracts.source import END, START
from headrace.ingest import Ingest
from headrace.monitoring.endpoints import METRICS
from headrace.runtime.foreground import serve
from headrace.runtime.service import Service
from headrace_checkpoint import HeadraceError

from .progress import follow, summary

log = logging.getLogger("headrace")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        usage="headrace run SOURCE SINK [flags]\n       headrace run --config FILE [flags]",
        description="Move records from SOURCE to SINK exactly once. SIGTERM or Ctrl-C drains; a second one "
        "exits at once. SIGHUP reloads --config. Every flag can also be set as HEADRACE_<FLAG>, or in the "
        "config file. A connector's other options go in SOURCE's query.",
    )
    add_arguments(parser)
    parser.set_defaults(command=_run)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="such as kafka://localhost:9092/orders")
    parser.add_argument("sink", nargs="?", metavar="SINK", help="such as 'sqlite:///shop.db?table=orders'")
    parser.add_argument("--source-file", metavar="FILE", help="A file that holds SOURCE.")
    parser.add_argument("--sink-file", metavar="FILE", help="A file that holds SINK.")
    parser.add_argument("--config", metavar="FILE", help="A TOML file of ingests. --name then picks one.")
    add_flags(parser, "the range to read", (START, END))
    for title, options in OPTION_GROUPS.items():
        add_flags(parser, title, options)


def runner_settings(config: Config) -> dict[str, Any]:
    return {option.name: config.runner.read(option) for option in RUNNER_OPTIONS}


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
    service = Service(
        _ingests(config, console),
        executor=runner["executor"],
        ray_address=runner["ray_address"],
        metrics=config.runner.given([METRICS]).get(METRICS.name),
        independent=True,
    )

    def is_not_about_to_be_printed(record: logging.LogRecord) -> bool:
        """The failure of the only ingest ends the command, which then prints it."""
        errors = [status.error for status in service.status().values()] if hasattr(record, "failure") else ()
        return errors != [getattr(record, "failure", None)]

    # Or every full collection would walk all that is imported, and stall the supervisors for that long.
    gc.freeze()
    log.addFilter(is_not_about_to_be_printed)
    try:
        reload = partial(_reload, arguments, config, runner, service, console) if config.path else None
        serve(service, partial(follow, service, console), reload=reload)
    finally:
        log.removeFilter(is_not_about_to_be_printed)
        for status in service.status().values():
            if status.has_started:
                log.info("%s", summary(status))


def _ingests(config: Config, console: Console) -> list[Ingest]:
    ingests = config.to_ingests()
    for settings in config.ingests:
        console.quieten(settings.connector().client_loggers)
    return ingests


def _reload(
    arguments: argparse.Namespace,
    first: Config,
    runner: Mapping[str, Any],
    service: Service,
    console: Console,
) -> None:
    try:
        config = load(arguments, first.path)
        now, ingests = runner_settings(config), _ingests(config, console)
        log.info("reloading %s", config.path)
        service.reload(ingests)
    except HeadraceError as error:
        service.reload_was_refused = True
        log.error("nothing was reloaded, and all goes on as before: %s", error)
        return
    for name in runner:
        if now[name] != runner[name]:
            log.warning("%s stays as it is until the next start", name)
