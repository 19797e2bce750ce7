"""Decides when the last pipeline may go, where the lower bound is zero."""

from .observation import Observation, Phase


class IdleTimer:
    """Time counts only while every pipeline reads, so each has had its chance to find a loss."""

    def __init__(self, delay_s: float) -> None:
        self._delay_s = delay_s
        self._since_s: float | None = None

    def has_run_out(self, observation: Observation) -> bool:
        phases = {each.phase for each in observation.pipelines}
        if observation.has_work is not False or not phases or phases & {Phase.STARTING, Phase.SILENT}:
            self._since_s = None
            return False
        if self._since_s is None:
            self._since_s = observation.now_s
        return observation.now_s >= self._since_s + self._delay_s
