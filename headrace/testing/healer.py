"""The part of the pytest plugin that runs with every test. The first server's fixture registers it."""

import contextlib
from collections.abc import Callable, Generator, Iterator

import pytest

_NAME = "headrace-healer"


class Healer:
    def __init__(self) -> None:
        self._cures: list[Callable[[], None]] = []
        self._unreported: list[str] = []

    @staticmethod
    def of(config: pytest.Config) -> "Healer":
        healer: Healer | None = config.pluginmanager.get_plugin(_NAME)
        if healer is None:
            config.pluginmanager.register(healer := Healer(), _NAME)
        return healer

    @contextlib.contextmanager
    def tending(self, heal: Callable[[], None], *, report: str | None = None) -> Iterator[None]:
        """Call `heal` after each test, and show `report` at the end of the run."""
        self._cures.append(heal)
        self._unreported += [report] if report else []
        try:
            yield
        finally:
            self._cures.remove(heal)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        # Before the test's fixtures end, since one of them may drain a service, which needs its servers.
        try:
            self._heal()
        finally:
            try:
                yield
            finally:
                self._heal()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._unreported:
            vars(report)["headrace_servers"], self._unreported = self._unreported, []
        return report

    def _heal(self) -> None:
        # One that cannot be healed does not keep the others down.
        with contextlib.ExitStack() as stack:
            for heal in self._cures:
                stack.callback(heal)
