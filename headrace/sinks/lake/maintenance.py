"""One round of a table's upkeep: merging small files, bounding its history, and deleting replaced files."""

import math
import time
from collections.abc import Mapping
from typing import Any

from headrace.contracts import Compaction, DestinationChanged
from headrace_checkpoint import ConfigError

from .binding import Binding
from .compaction import Compactor
from .retention import Retention
from .stages import Stages

# A table that this outbox has not added to is looked at only so often.
_IDLE_INTERVAL_S = 60.0


class Maintenance:
    def __init__(self, binding: Binding, stages: Stages, settings: Mapping[str, Any]) -> None:
        self._binding, self._stages, self._settings = binding, stages, settings
        self._compactor = Compactor(binding, settings["file_size"], settings["retention"])
        self._retention = Retention(binding, settings["retention"])
        self._committed, self._looked_at, self._swept_at = 0, -math.inf, -math.inf

    def run(self, run: Compaction) -> None:
        binding, table, settings = self._binding, self._binding.table, self._settings
        is_asked, now = run.occasion == "request", time.monotonic()
        if settings["compaction"] is False and not is_asked:
            return
        committed, _ = binding.outbox.numbers()
        if (
            run.occasion == "routine"
            and committed == self._committed
            and now < self._looked_at + _IDLE_INTERVAL_S
        ):
            return
        self._committed, self._looked_at = committed, now
        change = binding.check()
        if is_asked and change:
            raise DestinationChanged(f"{change}. Start its ingest, which says how to go on.")
        if is_asked and not (binding.exists or binding.definition.marker):
            raise ConfigError(f"{binding.name} does not exist. Check its URL.")
        if change or not (binding.exists and (is_asked or settings["compaction"] or table.is_ours)):
            return
        if is_asked and (why := table.objection_to_rewriting(changes_rows=False)):
            raise ConfigError(f"Headrace cannot compact {binding.name}, since it {why}.")
        self._compactor.run(run)
        if not (binding.exists and run.may_go_on()):
            return
        # Without the marker a rollback cannot be seen, and expiry would hide it from its ingest too.
        if binding.definition.marker:
            table.expire_versions(
                settings["keep_versions"] or table.default_keep_versions, settings["retention"]
            )
        self._retention.run(run)
        if binding.definition.marker and (
            run.occasion != "routine" or now > self._swept_at + _IDLE_INTERVAL_S
        ):
            self._stages.sweep()
            self._swept_at = now
