"""A transform that is nothing but work: milliseconds of Python for each record."""

from typing import Any


def churn(record: dict[str, Any]) -> dict[str, Any]:
    state = record["seq"]
    for _ in range(15_000):
        state = (state * 48_271 + 1) % 2_147_483_647
    return record
