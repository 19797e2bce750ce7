"""The tries of a commit that other writers can get in the way of."""

import random
import time
from collections.abc import Iterator

from headrace_checkpoint import ThirdPartyUnavailable

_MOST_ATTEMPTS, _LONGEST_PAUSE_S = 40, 0.2


def attempts(name: str) -> Iterator[int]:
    """Raises `Unavailable` when they are used up."""
    for attempt in range(_MOST_ATTEMPTS):
        time.sleep(random.uniform(0, min(_LONGEST_PAUSE_S, 0.01 * max(attempt - 1, 0))))
        yield attempt
    raise ThirdPartyUnavailable("the table", f"other writers keep changing {name} before a commit can")
