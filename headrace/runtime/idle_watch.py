"""Watches the source in the pipelines' stead, for an ingest whose lower bound is zero.

It judges nothing. Whatever is unusual starts a pipeline, whose reader finds a loss as it always does: an end
that has moved either way, a topic that is gone or new, or a loss that the source suspects. Lag would not do,
since it reads zero when records have come and expired, and when a log has been cut.
"""

import asyncio
import math

from headrace.contracts import Description, Source, SourceChanged, Subscription
from headrace_checkpoint import ConfigError, Unavailable

# A log that was cut and has grown back to the same end shows only in this slower check.
_LOSS_CHECK_INTERVAL_S = 60.0
_FRESH_FOR_S = 15.0


class IdleWatch:
    def __init__(self, source: Source, *, has_work: bool) -> None:
        """With `has_work`, a pipeline runs at first even if there is nothing to read."""
        self._source = source
        self._clock = asyncio.get_running_loop().time
        self._seen: Description | None = None
        self._has_work: bool | None = None
        # Kept until the controller has been told, since the next look may find nothing new.
        self._has_news = has_work
        self._looked_at_s = -math.inf
        self._check_losses_at_s = self._clock() + _LOSS_CHECK_INTERVAL_S
        self.outage: str | None = None

    @property
    def has_work(self) -> bool | None:
        """None while the source does not answer."""
        if self._has_news:
            return True
        return self._has_work if self._clock() < self._looked_at_s + _FRESH_FOR_S else None

    def take(self) -> bool | None:
        """`has_work`, for the controller to act on."""
        has_work, self._has_news = self.has_work, False
        return has_work

    def note(self, description: Description, subscription: Subscription) -> None:
        seen, self._seen = self._seen or description, description
        self._has_news |= (seen.topics, _ends(seen)) != (description.topics, _ends(description))
        position = subscription.checkpoint.position
        self._has_work = any(position(name) < each.end for name, each in description.partitions.items())
        self._looked_at_s, self.outage = self._clock(), None

    def note_records(self) -> None:
        """Records are being published, so there is no need to ask."""
        self._has_work, self._looked_at_s, self.outage = True, self._clock(), None

    async def look(self, subscription: Subscription) -> None:
        try:
            description = await self._source.describe()
            if self._clock() >= self._check_losses_at_s:
                self._has_news |= bool(await self._source.losses(subscription, description))
                self._check_losses_at_s = self._clock() + _LOSS_CHECK_INTERVAL_S
        except Unavailable as error:
            # A broker that comes back may have been restored from a backup.
            self._has_work, self.outage, self._check_losses_at_s = None, str(error), -math.inf
        except (SourceChanged, ConfigError):
            self._has_news = True
        else:
            self.note(description, subscription)


def _ends(description: Description) -> dict[str, object]:
    return {name: extent.end for name, extent in description.partitions.items()}
