"""The back end for a server that somebody else runs, and whose URL is in the environment."""

from typing import NoReturn

from headrace.testing.servers.cache import ServerUnavailable


class Given:
    """It can be used, and never disturbed."""

    def __init__(self, variable: str) -> None:
        self._variable = variable

    def start(self) -> None:
        """Its owner starts it."""

    def running(self) -> bool:
        return True

    def remove(self) -> None:
        """It is left as it is."""

    def log_tail(self) -> str:
        return f"(Its owner has the log. Start it, or correct or unset {self._variable}.)"

    def kill(self) -> NoReturn:
        raise ServerUnavailable(
            f"the server that {self._variable} names cannot be killed, paused or restarted, since this "
            "process did not start it. Unset the variable, or set HEADRACE_TEST_BACKEND to "
            "container or process."
        )

    pause = resume = shut_down = kill
