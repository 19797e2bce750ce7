"""The flights' daily cycle as a trace. `python -m benchmarks.scaling.day` writes it anew."""

from collections import Counter
from pathlib import Path

from benchmarks.flights import flights

PATH = Path(__file__).with_name("flights_day.csv")

_STEP_MINUTES = 10
_PEAK_PER_S = 10_000


def departures() -> str:
    """The year's actual departures by time of day, scaled to a peak of ten default pipelines."""
    times = (flight["dep_time"] for flight in flights())
    minutes = ((time // 100 * 60 + time % 100) % 1440 for time in times if isinstance(time, int))
    steps = Counter(minute // _STEP_MINUTES for minute in minutes)
    scale = _PEAK_PER_S / max(steps.values())
    rows = (
        f"{step * _STEP_MINUTES * 60},{steps[step] * scale:.0f}\n" for step in range(1440 // _STEP_MINUTES)
    )
    return "seconds,records_per_s\n" + "".join(rows)


if __name__ == "__main__":
    PATH.write_text(departures())
