"""Leaves out of the load what no count can cure, for a source that gives a hot partition its own pipeline."""

from collections.abc import Collection
from dataclasses import replace

from .policies.base import Situation
from .policies.sizing import FLAT_OUT_SHARE, rate_per_pipeline
from .window import Load, Window

# A hot partition's lag is at least this long a spell of one pipeline's work, and this many times the others'.
_BACKLOG_S = 10.0
_RATIO = 4.0
_PAUSED_SHARE = 0.6


def without_hot_partitions(situation: Situation, window: Window) -> Situation:
    """A policy then sizes for the other partitions, and for one full pipeline for each hot one."""
    load, partitions = situation.long, situation.partitions
    # The lags do not say which runner has a partition.
    if situation.peer_count or not partitions or not (rate := rate_per_pipeline(load)):
        return situation
    lags, hot, others = window.highest_lags(), set[str](), load.lag
    for index, lag in enumerate(lags.values(), 1):
        if lag < _BACKLOG_S * rate or index >= partitions:
            break
        others -= lag
        if lag > _RATIO * others / (partitions - index) and lag > _RATIO * _after(lags.values(), index):
            hot = set(list(lags)[:index])
            break
    shares = load.busy_shares
    # Relative to the busiest, since a rebalance within the window takes the same time from all.
    bar = FLAT_OUT_SHARE * max(*shares, _PAUSED_SHARE)
    flat_out = sum(share >= bar for share in shares)
    # With more of them than full pipelines, some share one, and spreading them can help.
    if not 0 < len(hot) <= min(flat_out, len(shares) - 1, len(situation.short.busy_shares) - 1):
        return situation
    short, long = (_without(each, hot, window) for each in (situation.short, load))
    return replace(situation, short=short, long=long, hot_partitions=len(hot))


def _after(lags: Collection[float], index: int) -> float:
    return list(lags)[index] if index < len(lags) else 0.0


def _without(load: Load, hot: Collection[str], window: Window) -> Load:
    before, now = window.highest_lags(load.span_s), window.highest_lags()
    growth = sum(now[partition] - before.get(partition, now[partition]) for partition in hot)
    return load._replace(
        input_per_s=max(load.input_per_s - growth / load.span_s, 0.0),
        lag=max(load.lag - sum(now[partition] for partition in hot), 0.0),
        busy_shares=sorted(load.busy_shares)[: -len(hot)],
        record_ages_s=sorted(load.record_ages_s)[: -len(hot)],
        whole=load,
    )
