"""Knowing when the pipelines' reports say something about the load, and when only about a disturbance."""

from .decision import Reason
from .observation import Observation, Phase
from .rules import Rules
from .window import Window

# Beyond this between two observations, the supervisor itself was not running.
_LONGEST_GAP_S = 5.0


class Gauge:
    """Feeds a window, and empties it after a resize, a crash or an outage, here or in another runner.

    A planned replacement does not empty it, or a long rollover would hide a rise of the load.
    """

    def __init__(self, rules: Rules, longest_s: float) -> None:
        self.window = Window(longest_s)
        self._settle_s = rules.settle_s
        self._opens_at_s: float | None = None
        self._observed_at_s: float | None = None
        self._running: set[str] = set()
        self._peer_count = self._waiting = 0
        self._shut_because = Reason.SETTLING

    def restart(self, because: Reason) -> None:
        self.window.clear()
        self._opens_at_s, self._shut_because = None, because

    def expect_drain(self, names: tuple[str, ...]) -> None:
        self._running.difference_update(names)

    def observe(self, observation: Observation, readers: int, waiting: int) -> Reason | None:
        """None if the window took the observation, and otherwise why not. `readers` includes `waiting`."""
        now_s, pipelines = observation.now_s, observation.pipelines
        work = {each.name: each.work for each in pipelines if each.phase is Phase.READING}
        self._notice_disturbance(observation, waiting)
        if self._opens_at_s is None:
            if len(work) < max(readers - waiting, 1) or self._is_blind(observation):
                return self._shut_because
            self._opens_at_s = now_s + self._settle_s
        if now_s < self._opens_at_s:
            return Reason.SETTLING
        self.window.add(now_s, observation.lag, work, observation.lags)
        return None

    def _notice_disturbance(self, observation: Observation, waiting: int) -> None:
        running = {each.name for each in observation.pipelines if each.phase is not Phase.DRAINING}
        peer_count = sum(peer.placed for peer in observation.peers or ())
        slept = self._observed_at_s is not None and observation.now_s - self._observed_at_s > _LONGEST_GAP_S
        lost = self._opens_at_s is not None and not self._running <= running
        if slept or lost or self._is_blind(observation):
            self.restart(Reason.NO_DATA)
        elif (peer_count, waiting) != (self._peer_count, self._waiting):
            self.restart(Reason.SETTLING)
        self._waiting = waiting
        self._running, self._peer_count, self._observed_at_s = running, peer_count, observation.now_s

    @staticmethod
    def _is_blind(observation: Observation) -> bool:
        return observation.peers is None or any(each.phase is Phase.SILENT for each in observation.pipelines)
