"""Tests that need a container engine. `docker/test` starts a private one and runs them."""

import os

import pytest

from integration_tests.conftest import command  # noqa: F401


def pytest_configure():
    # A process must never pass for a container here.
    os.environ["HEADRACE_TEST_BACKEND"] = "container"


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("pulsar", "kafka", "nats")]
)
def broker(request):
    """Each broker in turn. One worker has all of its tests, so it is started once."""
    return request.getfixturevalue(f"headrace_{request.param}")


@pytest.fixture(scope="session")
def python_image():
    return os.environ.get("HEADRACE_TEST_PYTHON_IMAGE") or "python:3.11-slim-bookworm"
