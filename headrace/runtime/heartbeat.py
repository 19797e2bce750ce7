"""This runner's heartbeat, and what it hears of the ingest's other runners."""

import asyncio
import math
from collections.abc import Mapping, Sequence

from headrace.scaling import Peer
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import Heartbeat

# Long enough to sit out a heartbeat that waits its turn behind publishes on SQLite.
_TRUSTED_FOR_S = 15.0


class HeartbeatKeeper:
    def __init__(self, ingest: str, runner: str, thread: MetastoreThread) -> None:
        self._ingest = ingest
        self._runner = runner
        self._thread = thread
        self._heartbeats = thread.metastore.heartbeats
        self._clock = asyncio.get_running_loop().time
        self._peers: Sequence[Peer] = ()
        self._heard_at_s = -math.inf

    def peers(self) -> Sequence[Peer] | None:
        """None if the metastore has not answered lately."""
        return self._peers if self._clock() < self._heard_at_s + _TRUSTED_FOR_S else None

    async def listen(self) -> None:
        beats = await self._thread.call(self._heartbeats.fresh, self._ingest)
        others = (beat for beat in beats if beat.runner != self._runner)
        self._peers = [Peer.heard(beat.runner, beat.protocol, beat.figures) for beat in others]
        self._heard_at_s = self._clock()

    async def beat(self, own: Peer, pipelines: Sequence[str], more: Mapping[str, object]) -> None:
        beat = Heartbeat(
            runner=self._runner, protocol=own.protocol, pipelines=pipelines, figures={**own.figures(), **more}
        )
        await self._thread.call(self._heartbeats.beat, self._ingest, beat)

    async def leave(self) -> None:
        await self._thread.call(self._heartbeats.leave, self._ingest, self._runner)
