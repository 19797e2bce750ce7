"""Applies `retry` and `on_error` to a transform."""

import functools
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from headrace.contracts import Reject, Retry, UserCodeError
from headrace.contracts.retry import describe, leaves
from headrace_checkpoint import ThirdPartyUnavailable

# After these, an error that is retried without end is an outage, which the pipeline shows and waits out.
_ATTEMPTS_BEFORE_OUTAGE = 3


class _Outage(Exception):
    """Carries an outage through the decoder, which takes any exception for the transform's fault."""


class TooManyFailures(Exception):
    """As many records in a row as `max_failures` have made the transform raise."""


def guarded(transform: Callable[..., Any], settings: Mapping[str, Any]) -> Callable[..., Any]:
    """For one pipeline. A passing error is retried in place, so that no other record is repeated."""
    retry: Retry = settings["retry"] or Retry()
    in_a_row = 0

    @functools.wraps(transform)
    def call(value: Any, *more: Any) -> Any:
        nonlocal in_a_row
        failures = 0
        while True:
            failures += 1
            try:
                # A copy, since a call that fails may have changed it.
                result = transform(deepcopy(value) if retry.on else value, *more)
            except Exception as error:
                if all(isinstance(leaf, Reject) for leaf in leaves(error)):
                    raise next(leaves(error)) from None
                attempts, cause = retry.attempts_for(error), f"the transform raised {describe(error)}"
                if attempts is None and (not retry.on or failures >= _ATTEMPTS_BEFORE_OUTAGE):
                    raise _Outage(cause) from error
                if attempts is None or failures < attempts:
                    time.sleep(retry.wait_s(failures))
                    continue
                in_a_row += 1
                if (retry.then if attempts else settings["on_error"]) == "stop":
                    raise
                if in_a_row >= settings["max_failures"]:
                    raise TooManyFailures(f"{in_a_row:,} in a row, the last {describe(error)}") from error
                raise Reject(f"{cause}, in {attempts} attempts" if attempts else cause) from None
            in_a_row = 0
            return result

    return call


def outage_in(error: UserCodeError) -> ThirdPartyUnavailable | None:
    """The outage that a guarded transform has met, if that is what the decoder's error stands for."""
    if isinstance(error.__cause__, _Outage):
        return ThirdPartyUnavailable("what the transform needs", str(error.__cause__))
    return None
