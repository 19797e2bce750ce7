"""The part of `headrace status` that asks the broker, for an ingest whose runners cannot."""

import asyncio
import logging
from typing import Any

from headrace.admin.lag import Lag, measure_lag
from headrace.cli.config.options import SOURCE
from headrace.cli.config.settings import Settings
from headrace.contracts import Source
from headrace.monitoring.overview import in_order
from headrace_checkpoint import HeadraceError, Metastore, Unavailable

_GIVE_UP_AFTER_S = 30.0


class StoppedLag:
    """For one pass over the ingests. A broker that is down is waited for only once."""

    def __init__(self) -> None:
        self._outages: dict[str, Unavailable] = {}

    def fields(self, shown: dict[str, Any], metastore: Metastore, settings: Settings) -> dict[str, Any]:
        """Those to put over `shown`. Whatever goes wrong with the source, the rest is still shown."""
        unchanged = {"lag_is_lower_bound": False, "no_lag_because": None}
        try:
            if shown["runners"] or settings.read(SOURCE) is None:
                return unchanged
            lag = self._measure(metastore, shown["ingest"], settings.source())
        except HeadraceError as error:
            return unchanged | {"no_lag_because": str(error)}
        known = {each["partition"]: each for each in shown["partitions"]}
        partitions = [
            known.get(name, {"partition": name, "position": None, "last_publish_age_s": None})
            | {"lag": lag.records.get(name) or (None if lag.is_lower_bound else lag.records.get(name))}
            for name in in_order({*known, *lag.records})
        ]
        total = sum(lag.records.values())
        return unchanged | {"lag": total, "lag_is_lower_bound": lag.is_lower_bound, "partitions": partitions}

    def _measure(self, metastore: Metastore, ingest: str, source: Source) -> Lag:
        if outage := self._outages.get(source.url.authority):
            raise outage
        for name in source.client_loggers:
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            return asyncio.run(_ask(metastore, ingest, source))
        except Unavailable as outage:
            self._outages[source.url.authority] = outage
            raise


async def _ask(metastore: Metastore, ingest: str, source: Source) -> Lag:
    try:
        async with asyncio.timeout(_GIVE_UP_AFTER_S):
            return await measure_lag(metastore, ingest, source)
    except TimeoutError:
        raise Unavailable(f"{source.url} does not answer. Check the broker.") from None
    finally:
        await source.close()
