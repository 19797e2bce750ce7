"""Makes the policy that the rules name, and checks what it answers."""

import copy
import math
import re
from collections.abc import Mapping
from typing import cast

from headrace.scaling.rules import Rules
from headrace_checkpoint import ConfigError

from .base import Policy, Proposal
from .busy import BusyPolicy
from .cost import CostPolicy
from .delay import DelayPolicy
from .throughput import ThroughputPolicy

_BUILT_IN: Mapping[str, type[Policy]] = {
    "busy": BusyPolicy,
    "delay": DelayPolicy,
    "capacity": ThroughputPolicy,
    "cost": CostPolicy,
}
_LONGEST_SPAN_S = 3600
_MOST_FIGURES = 256
# A reason is a metric's label, so it must not carry a figure.
_REASON = re.compile("[a-z_]{1,40}")


def start_policy(rules: Rules) -> Policy:
    """An object is copied, so that ingests and reloads never share its state."""
    given = _BUILT_IN[rules.policy] if isinstance(rules.policy, str) else rules.policy
    name = (given if isinstance(given, type) else type(given)).__name__
    try:
        policy = cast(Policy, given() if isinstance(given, type) else copy.deepcopy(given))
        policy.short_s, policy.long_s = rules.short_window_s, rules.window_s
        policy.start(rules)
        if not 0 < policy.short_s <= policy.long_s <= _LONGEST_SPAN_S:
            raise ValueError(f"it needs 0 < short_s <= long_s <= {_LONGEST_SPAN_S}")
    except Exception as error:
        raise ConfigError(
            f"the scaling policy {name} cannot start: {type(error).__name__}: {error}. Fix it. A class must "
            "take no arguments, and an object must allow copy.deepcopy."
        ) from error
    return policy


def checked(proposal: object) -> Proposal:
    """Raises `ValueError` for one that could not be carried out or stored."""
    if not isinstance(proposal, Proposal) or type(proposal.count) is not int:
        raise ValueError("propose must return a Proposal whose count is an int")
    reasons, figures = proposal.reasons, proposal.figures
    if not (isinstance(reasons, tuple) and reasons and all(map(_REASON.fullmatch, reasons))):
        raise ValueError("a Proposal's reasons must be a tuple of words in a-z and _, such as ('night',)")
    if len(figures) > _MOST_FIGURES or not all(
        isinstance(name, str) and isinstance(value, int | float) and math.isfinite(value)
        for name, value in figures.items()
    ):
        raise ValueError(f"a Proposal's figures must be at most {_MOST_FIGURES} finite numbers, by name")
    return proposal
