"""An ingest across all its runners, as the metastore alone shows it. The fields' names are public."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from headrace_checkpoint import Heartbeat, Metastore, format_position
from headrace_checkpoint.metastore.outbox import uncommitted
from headrace_checkpoint.metastore.routes import ROUTED, StoredRoutes

from .snapshot import FIGURES, PIPELINE_STATES

# Of several runners' states, the first of these is the ingest's.
_STATES = ("running", "starting", "draining")


def overview(metastore: Metastore, ingest: str) -> dict[str, Any]:
    checkpoint = metastore.load(ingest)
    beats = metastore.heartbeats.fresh(ingest)
    # A runner of another version may send no figures, or others.
    live: list[Mapping[str, Any]] = [beat.figures.get(FIGURES, {}) for beat in beats]
    measured = next((figures for figures in live if figures.get("lag") is not None), {})
    lags: Mapping[str, int] = measured.get("lags", {})
    published = metastore.published(ingest)
    ages = {partition: age_s for partition, (_, age_s) in published.items()}
    waiting = uncommitted(metastore.database, ingest)
    state, error, subscription = _condition(metastore, ingest, live)
    return {
        "ingest": ingest,
        "state": state,
        "error": error,
        "problems": {kind: text for problems in _known(live, "problems") for kind, text in problems.items()},
        "subscription": subscription,
        "records_per_s": round(sum(figures.get("records_per_s", 0) for figures in live), 1),
        "lag": measured.get("lag"),
        "record_age_s": _rounded(max(_known(live, "record_age_s"), default=None)),
        "last_publish_age_s": _rounded(min(ages.values(), default=None)),
        "uncommitted_stages": waiting.stages,
        "uncommitted_age_s": _rounded(waiting.age_s) if waiting.stages else None,
        "dead_letters": metastore.dead_letters.tally(ingest)[0],
        "tombstones": sum(_known(live or [_last_figures(metastore, ingest)], "tombstones")),
        "routes": _routes(metastore, ingest),
        "runners": list(map(_runner, beats, live)),
        "partitions": [
            {
                "partition": partition,
                "position": format_position(checkpoint.position(partition)) or None,
                "lag": lags.get(partition, 0 if measured.get("lag") == sum(lags.values()) else None),
                "last_publish_age_s": _rounded(ages.get(partition)),
            }
            for partition in in_order({*checkpoint.positions, *published, *lags})
        ],
    }


def in_order(partitions: set[str]) -> list[str]:
    """So that orders-10 comes after orders-9."""
    return sorted(partitions, key=lambda name: (name.rstrip("0123456789"), len(name), name))


def _routes(metastore: Metastore, ingest: str) -> list[dict[str, Any]]:
    if not (metastore.identity(ingest) or {}).get("destination", "").endswith(ROUTED):
        return []
    with metastore.database.transaction(read_only=True):
        routes = StoredRoutes(metastore.database, ingest).read()
    return [{"name": route.name, "values": json.loads(route.values)} for route in routes]


def _condition(
    metastore: Metastore, ingest: str, live: Sequence[Mapping[str, Any]]
) -> tuple[str, str | None, str | None]:
    """The state, any error, and the subscription's name."""
    if live:
        state = next((state for state in _STATES if state in _known(live, "state")), _STATES[0])
        return state, None, next(iter(_known(live, "subscription")), None)
    end, last = metastore.history.last_end(ingest), metastore.heartbeats.last(ingest)
    if last is not None and (end is None or last[0] < end.age_s):
        age_s, figures = last
        error = f"its last runner has sent no heartbeat for {age_s:.0f} s: it is killed, frozen or cut off"
        return "silent", error, figures.get(FIGURES, {}).get("subscription")
    figures = end.detail.get(FIGURES, {}) if end else {}
    return "failed" if figures.get("error") else "stopped", figures.get("error"), figures.get("subscription")


def _last_figures(metastore: Metastore, ingest: str) -> Mapping[str, Any]:
    end = metastore.history.last_end(ingest)
    return end.detail.get(FIGURES, {}) if end else {}


def _runner(beat: Heartbeat, figures: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "runner": beat.runner,
        **{name: figures.get(name) for name in ("host", "pid", "state", "records_per_s", "decision")},
        "pipelines": figures.get("pipelines", dict.fromkeys(PIPELINE_STATES, 0)),
    }


def _known(live: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    return [figures[name] for figures in live if figures.get(name) is not None]


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(max(seconds, 0), 1)
