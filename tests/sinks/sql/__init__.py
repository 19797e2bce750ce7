"""Cases that run on SQLite here, and on PostgreSQL in integration_tests/test_tables.py."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("any_json", "keys", "refusals", "schemas", "values"))
)
